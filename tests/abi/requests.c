/* Persistent, partitioned, buffered and generalized requests. */
#include "check.h"

static void persistent_requests_outlive_their_datatypes(void) {
    MPI_Request requests[4];
    MPI_Datatype spaced = spaced_int();
    int mine[4], theirs[4] = {0}, sum, most;
    MPI_Recv_init(theirs, 2, spaced, previous, 0, WORLD, &requests[0]);
    MPI_Ssend_init_c(mine, 2, MPI_INT, next, 0, WORLD, &requests[1]);
    MPI_Allreduce_init(mine, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[2]);
    MPI_Allreduce_init_c(mine + 1, &most, 1, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, &requests[3]);
    MPI_Type_free(&spaced);
    FOR(round, 3) {
        MPI_Status statuses[4];
        FOR(at, 4) mine[at] = 100 * round + 10 * rank + at;
        MPI_Startall(4, requests);
        MPI_Waitall(4, requests, statuses);
        show("round", (int[]){theirs[0], theirs[1], theirs[2], sum, most}, 5 * sizeof(int));
    }
    int which;
    MPI_Waitany(4, requests, &which, MPI_STATUS_IGNORE);
    CHECK(which == MPI_UNDEFINED);
    FOR(at, 4) MPI_Request_free(&requests[at]);
}

static void persistent_collectives_keep_their_arrays(void) {
    MPI_Request request;
    int counts[size], places[size], all[size];
    FOR(at, size) counts[at] = 1, places[at] = size - 1 - at;
    FAILS(MPI_ERR_ROOT, MPI_Bcast_init(all, 1, MPI_INT, size, WORLD, MPI_INFO_NULL, &request));
    MPI_Allgatherv_init(&rank, 1, MPI_INT, all, counts, places, MPI_INT, WORLD, MPI_INFO_NULL, &request);
    FOR(at, size) counts[at] = places[at] = -1;
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    FOR(at, size) CHECK(all[at] == size - 1 - at);
}

static void partitions_go_when_ready(void) {
    MPI_Request send, receive;
    int mine[6], theirs[6], has_arrived = 0;
    MPI_Psend_init(mine, 3, 2, MPI_INT, next, 1, WORLD, MPI_INFO_NULL, &send);
    MPI_Precv_init(theirs, 2, 3, MPI_INT, previous, 1, WORLD, MPI_INFO_NULL, &receive);
    FOR(round, 2) {
        MPI_Start(&receive);
        MPI_Start(&send);
        for (int at = 5; at >= 0; at--) {
            mine[at] = round + rank * at;
            if (at % 2 == 0) MPI_Pready(at / 2, send);
        }
        while (!has_arrived) MPI_Parrived(receive, 1, &has_arrived);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, MPI_STATUS_IGNORE);
        show("partitions", theirs, sizeof theirs);
    }
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
}

static void buffered_sends_do_not_wait(void) {
    static char room[(1 << 20) + MPI_BSEND_OVERHEAD], message[1 << 20];
    void *detached;
    int len;
    FAILS(MPI_ERR_BUFFER, MPI_Bsend(message, 1, MPI_CHAR, next, 0, WORLD));
    MPI_Buffer_attach(room, sizeof room);
    memset(message, rank, sizeof message);
    MPI_Bsend(message, sizeof message, MPI_CHAR, next, 0, WORLD);
    MPI_Recv(message, sizeof message, MPI_CHAR, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&detached, &len);
    CHECK(detached == room && len == sizeof room && message[sizeof message - 1] == previous);
}

static int query(void *calls, MPI_Status *status) {
    *(int *)calls += 1;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_INT, 5);
}

static int release(void *calls) { return *(int *)calls += 10, MPI_SUCCESS; }

static int cancel(void *calls, int has_ended) { return *(int *)calls += 100 + has_ended, MPI_SUCCESS; }

static void the_program_completes_its_own(void) {
    MPI_Request request;
    MPI_Status status;
    int calls = 0, has_ended, count;
    MPI_Grequest_start(query, release, cancel, &calls, &request);
    MPI_Test(&request, &has_ended, &status);
    MPI_Cancel(&request);
    MPI_Grequest_complete(request);
    MPI_Wait(&request, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(!has_ended && calls == 111 && count == 5 && request == MPI_REQUEST_NULL);
}

int main(void) {
    start();
    return_errors();
    RUN(persistent_requests_outlive_their_datatypes);
    RUN(persistent_collectives_keep_their_arrays);
    RUN(partitions_go_when_ready);
    RUN(buffered_sends_do_not_wait);
    RUN(the_program_completes_its_own);
    return finish();
}

/* Point to point, and the wait and test family. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

static int count_of(const MPI_Status *status, MPI_Datatype datatype) {
    int count;
    MPI_Get_count(status, datatype, &count);
    return count;
}

static void a_ring_at_every_size(void) {
    for (int count = 0; count < 1000000; count = 9 * count + 1) {
        int *sent = malloc(4 * count + 4), *received = malloc(4 * count + 4);
        MPI_Request request;
        MPI_Status status;
        FOR(at, count) sent[at] = at + rank;
        MPI_Isend(sent, count, MPI_INT, next, count, WORLD, &request);
        MPI_Recv(received, count + 1, MPI_INT, previous, MPI_ANY_TAG, WORLD, &status);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(request == MPI_REQUEST_NULL && count_of(&status, MPI_INT) == count);
        CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == count);
        FOR(at, count) CHECK(received[at] == at + previous);
        MPI_Sendrecv_replace(received, count, MPI_INT, previous, 0, next, 0, WORLD, &status);
        FOR(at, count) CHECK(received[at] == sent[at]);
        free(sent);
        free(received);
    }
}

static void a_synchronous_send_waits_for_its_receive(void) {
    MPI_Request request;
    int value, has_ended;
    MPI_Issend(&rank, 1, MPI_INT, next, 0, WORLD, &request);
    MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE);
    CHECK(!has_ended);
    MPI_Barrier(WORLD);
    MPI_Recv(&value, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    while (!has_ended) MPI_Test(&request, &has_ended, MPI_STATUS_IGNORE);
    CHECK(value == previous);
}

static void no_neighbour(void) {
    MPI_Status status;
    MPI_Message message;
    int value = 7;
    MPI_Sendrecv(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, &value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    CHECK(value == 7 && status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&value, 1, MPI_INT, &message, &status);
    CHECK(message == MPI_MESSAGE_NULL && count_of(&status, MPI_INT) == 0);
}

static void probes(void) {
    char texts[3][4] = {"a", "bb", "ccc"}, text[4];
    MPI_Request requests[3];
    MPI_Message first, second;
    MPI_Status status;
    int is_here;
    FOR(at, 3) MPI_Isend(texts[at], at + 2, MPI_CHAR, next, 5, WORLD, &requests[at]);
    MPI_Iprobe(previous, 6, WORLD, &is_here, &status);
    CHECK(!is_here);
    MPI_Mprobe(previous, 5, WORLD, &first, &status);
    while (!is_here) MPI_Improbe(MPI_ANY_SOURCE, 5, WORLD, &is_here, &second, &status);
    CHECK(count_of(&status, MPI_CHAR) == 3 && count_of(&status, MPI_SHORT) == MPI_UNDEFINED);
    MPI_Probe(previous, MPI_ANY_TAG, WORLD, &status);
    CHECK(count_of(&status, MPI_CHAR) == 4 && status.MPI_TAG == 5);
    MPI_Recv(text, 4, MPI_CHAR, previous, 5, WORLD, &status);
    CHECK(strcmp(text, "ccc") == 0);
    MPI_Mrecv(text, 4, MPI_CHAR, &second, &status);
    CHECK(strcmp(text, "bb") == 0);
    MPI_Request last;
    MPI_Imrecv(text, 4, MPI_CHAR, &first, &last);
    MPI_Wait(&last, &status);
    CHECK(strcmp(text, "a") == 0);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

static void any_some_and_all(void) {
    MPI_Request requests[4] = {MPI_REQUEST_NULL};
    MPI_Status statuses[4];
    int values[4], indices[4], index, count, flag;
    for (int tag = 1; tag < 4; tag++) MPI_Irecv(&values[tag], 1, MPI_INT, previous, tag, WORLD, &requests[tag]);
    MPI_Testany(4, requests, &index, &flag, statuses);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Testsome(4, requests, &count, indices, statuses);
    CHECK(count == 0);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, 2, WORLD);
    MPI_Waitany(4, requests, &index, statuses);
    CHECK(index == 2 && statuses[0].MPI_TAG == 2 && requests[2] == MPI_REQUEST_NULL);
    MPI_Barrier(WORLD);
    MPI_Rsend(&rank, 1, MPI_INT, next, 3, WORLD);
    for (flag = 0; !flag;) MPI_Request_get_status(requests[3], &flag, statuses);
    MPI_Testall(4, requests, &flag, statuses);
    CHECK(!flag && requests[3] != MPI_REQUEST_NULL);
    MPI_Waitsome(4, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 3 && statuses[0].MPI_TAG == 3);
    MPI_Barrier(WORLD);
    MPI_Ssend(&rank, 1, MPI_INT, next, 1, WORLD);
    while (!flag) MPI_Testall(4, requests, &flag, statuses);
    CHECK(statuses[1].MPI_SOURCE == previous && statuses[0].MPI_SOURCE == MPI_ANY_SOURCE);
    CHECK(values[1] == previous && values[2] == previous && values[3] == previous);
    MPI_Waitsome(4, requests, &count, indices, statuses);
    MPI_Waitany(4, requests, &index, statuses);
    CHECK(count == MPI_UNDEFINED && index == MPI_UNDEFINED);
}

static void *cancel_soon(void *request) {
    usleep(5000);
    MPI_Cancel(request);
    return NULL;
}

static void a_receive_is_cancelled_unless_it_has_matched(void) {
    MPI_Request request, copy;
    MPI_Status status;
    pthread_t thread;
    int value = -1, is_cancelled;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 9, WORLD, &request);
    copy = request;
    pthread_create(&thread, NULL, cancel_soon, &copy);
    MPI_Wait(&request, &status);
    pthread_join(thread, NULL);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled && value == -1);
    MPI_Irecv(NULL, 0, MPI_INT, rank, 9, WORLD, &request);
    MPI_Ssend(NULL, 0, MPI_INT, rank, 9, WORLD);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(!is_cancelled);
}

static void a_request_outlives_its_handles(void) {
    MPI_Datatype spaced = spaced_int();
    MPI_Request request;
    MPI_Comm comm;
    static int sent[2] = {1, 2}, received[3];
    MPI_Irecv(received, 2, spaced, previous, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Type_free(&spaced);
    MPI_Isend(sent, 2, MPI_INT, next, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Sendrecv(NULL, 0, MPI_INT, next, 0, NULL, 0, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(received[0] == 1 && received[1] == 0 && received[2] == 2);

    MPI_Comm_dup(WORLD, &comm);
    MPI_Irecv(received, 1, MPI_INT, previous, 0, comm, &request);
    usleep(2000 * rank);
    MPI_Send(&rank, 1, MPI_INT, next, 0, comm);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(received[0] == previous);
}

static void truncation_consumes_the_message(void) {
    int long_one[3] = {0}, value;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    return_errors();
    MPI_Send(long_one, 3, MPI_INT, next, 0, WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
    FAILS(MPI_ERR_TRUNCATE, MPI_Recv(&value, 1, MPI_INT, previous, 0, WORLD, statuses));
    CHECK(MPI_Recv(&value, 1, MPI_INT, previous, 0, WORLD, statuses) == 0 && value == previous);
    MPI_Isend(long_one, 3, MPI_INT, next, 0, WORLD, &requests[0]);
    MPI_Irecv(&value, 1, MPI_INT, previous, 0, WORLD, &requests[1]);
    FAILS(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, statuses));
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
}

int main(void) {
    start();
    RUN(a_ring_at_every_size);
    RUN(a_synchronous_send_waits_for_its_receive);
    RUN(no_neighbour);
    RUN(probes);
    RUN(any_some_and_all);
    RUN(a_receive_is_cancelled_unless_it_has_matched);
    RUN(a_request_outlives_its_handles);
    RUN(truncation_consumes_the_message);
    return finish();
}

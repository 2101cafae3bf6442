/* Windows over the program's own memory, shared ones, and epochs between chosen ranks. */
#include <complex.h>

#include "check.h"

static void odd_memory_is_posted(void) {
    char bytes[23] = {0};
    int two[2] = {rank + 1, -1};
    MPI_Win win;
    MPI_Group all, origin, target;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &previous, &origin);
    MPI_Group_incl(all, 1, &next, &target);
    MPI_Win_create(bytes + 3, 19, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_post(origin, 0, win);
    MPI_Win_start(target, 0, win);
    MPI_Put(two, 2, MPI_INT, next, 1, 4, MPI_INT, win);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    MPI_Win_free(&win);
    show("bytes", bytes, sizeof bytes);
}

static void every_type_accumulates(void) {
    struct { double complex sum; long double total; struct { double value; int rank; } best; } all = {0}, own = {1 + 2 * I, 0.25, {rank % 2, rank}};
    MPI_Win win;
    MPI_Request request;
    MPI_Win_create(&all, sizeof all, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(0, win);
    FOR(round, 20) {
        MPI_Accumulate(&own.sum, 1, MPI_C_DOUBLE_COMPLEX, 0, 0, 1, MPI_C_DOUBLE_COMPLEX, MPI_SUM, win);
        MPI_Accumulate(&own.total, 1, MPI_LONG_DOUBLE, 0, 16, 1, MPI_LONG_DOUBLE, MPI_SUM, win);
        MPI_Raccumulate(&own.best, 1, MPI_DOUBLE_INT, 0, 32, 1, MPI_DOUBLE_INT, MPI_MAXLOC, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    say("%g %g %Lg %g %d", creal(all.sum), cimag(all.sum), all.total, all.best.value, all.best.rank);
}

static void attached_memory_is_reached(void) {
    long value = 7 * rank, got;
    MPI_Aint own, theirs;
    MPI_Win win;
    MPI_Request request;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_attach(win, &value, sizeof value);
    MPI_Get_address(&value, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Rget(&got, 1, MPI_LONG, next, theirs, 1, MPI_LONG, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock(next, win);
    CHECK(got == 7 * next);
    MPI_Barrier(WORLD);
    MPI_Win_detach(win, &value);
    MPI_Win_free(&win);
}

static void shared_parts_lie_end_to_end(void) {
    MPI_Comm host;
    MPI_Win win;
    MPI_Aint len;
    int place, count, unit;
    char *own, *first;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &count);
    MPI_Win_allocate_shared(3, 1, MPI_INFO_NULL, host, &own, &win);
    MPI_Win_shared_query(win, 0, &len, &unit, &first);
    memset(own, place, 3);
    MPI_Win_fence(0, win);
    FOR(at, 3 * count) CHECK(first[at] == at / 3);
    MPI_Win_free(&win);
}

int main(void) {
    start();
    RUN(odd_memory_is_posted);
    RUN(every_type_accumulates);
    RUN(attached_memory_is_reached);
    RUN(shared_parts_lie_end_to_end);
    return finish();
}

/* How much of a sum can hide behind a piece of work? */
#include "check.h"

enum { COUNT = 32768, WORK = 100000, TRIALS = 9 };
enum { BLOCKING, NONBLOCKING, WORK_ALONE, WORK_THEN_SUM, OVERLAPPED, WAYS };

static const char *NAMES[WAYS] = {"blocking sum alone", "non-blocking sum alone", "work alone", "work, then sum",
                                  "sum overlapped with work"};

static void work(void) {
    volatile double value = 1;
    FOR(step, WORK) value = value * 0.999999 + 0.5;
}

static double trial(int way, double *data) {
    MPI_Request sum = MPI_REQUEST_NULL;
    FOR(at, COUNT) data[at] = rank + at;
    MPI_Barrier(WORLD);
    double began = MPI_Wtime();
    if (way == WORK_ALONE || way == WORK_THEN_SUM) work();
    if (way == BLOCKING) MPI_Allreduce(MPI_IN_PLACE, data, COUNT, MPI_DOUBLE, MPI_SUM, WORLD);
    else if (way != WORK_ALONE) MPI_Iallreduce(MPI_IN_PLACE, data, COUNT, MPI_DOUBLE, MPI_SUM, WORLD, &sum);
    if (way == OVERLAPPED) work();
    MPI_Wait(&sum, MPI_STATUS_IGNORE);
    double seconds = MPI_Wtime() - began;
    FOR(at, COUNT) CHECK(way == WORK_ALONE || data[at] == size * (size - 1) / 2 + size * at);
    return seconds;
}

int main(void) {
    double *data, means[WAYS] = {0};
    start();
    MPI_Alloc_mem(COUNT * sizeof *data, MPI_INFO_NULL, &data);
    FOR(round, TRIALS) FOR(way, WAYS) means[way] += trial(way, data) / TRIALS;
    MPI_Allreduce(MPI_IN_PLACE, means, WAYS, MPI_DOUBLE, MPI_MAX, WORLD);
    FOR(way, WAYS) say("%s # %.1f µs", NAMES[way], means[way] * 1e6);
    MPI_Free_mem(data);
    return finish();
}

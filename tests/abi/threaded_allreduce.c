/* Blocking reductions from several threads, each on a communicator of its own. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, REDUCTIONS = 50, COUNT = 512 };

static MPI_Comm comms[THREADS];
static double means[THREADS];

/* The values differ by thread and by round, so a crossed or stale result is a wrong result. */
static void *reduce(void *index) {
    int thread = (intptr_t)index, values[COUNT];
    FOR(round, REDUCTIONS) {
        MPI_Request request;
        FOR(at, COUNT) values[at] = rank + at + round * THREADS + thread;
        double began = MPI_Wtime();
        MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_MAX, comms[thread]);
        means[thread] += (MPI_Wtime() - began) / REDUCTIONS;
        FOR(at, COUNT) CHECK(values[at] == size - 1 + at + round * THREADS + thread);
        /* The threads share the table of requests. */
        MPI_Ibarrier(comms[thread], &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    start();
    FOR(thread, THREADS) MPI_Comm_dup(WORLD, &comms[thread]);
    FOR(thread, THREADS) pthread_create(&threads[thread], NULL, reduce, (void *)(intptr_t)thread);
    FOR(thread, THREADS) pthread_join(threads[thread], NULL);
    MPI_Allreduce(MPI_IN_PLACE, means, THREADS, MPI_DOUBLE, MPI_MAX, WORLD);
    FOR(thread, THREADS) say("thread %d # a mean of %.1f µs on the slowest rank", thread, means[thread] * 1e6);
    return finish();
}

/* One array, summed in chunks that are all in flight at once, each on a communicator of its own. */
#include "check.h"

enum { CHUNKS = 16, CHUNK = 1024, PROGRESS_THREADS = 4 };

int main(void) {
    static int input[CHUNKS][CHUNK], output[CHUNKS][CHUNK];
    MPI_Comm comms[CHUNKS];
    MPI_Request sums[CHUNKS];
    MPI_Info info;
    start();
    MPI_Info_create(&info);
    FOR(chunk, CHUNKS) {
        MPI_Info_set(info, "thread_id", (char[]){'0' + chunk % PROGRESS_THREADS, 0});
        MPI_Comm_dup_with_info(WORLD, info, &comms[chunk]);
        FOR(at, CHUNK) input[chunk][at] = 1;
    }
    MPI_Info_free(&info);
    FOR(chunk, CHUNKS) MPI_Iallreduce(input[chunk], output[chunk], CHUNK, MPI_INT, MPI_SUM, comms[chunk], &sums[chunk]);
    MPI_Waitall(CHUNKS, sums, MPI_STATUSES_IGNORE);
    FOR(chunk, CHUNKS) {
        FOR(at, CHUNK) CHECK(input[chunk][at] == 1 && output[chunk][at] == size);
        MPI_Comm_free(&comms[chunk]);
    }
    say("%d ranks summed %d chunks of %d ints", size, CHUNKS, CHUNK);
    return finish();
}

/* Both ranks return from main without MPI_Finalize. The last message must still arrive. */
#include "check.h"

int main(void) {
    int value = 7;
    start();
    if (rank == 0) {
        MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        /* Before the other rank leaves, upon which a launcher may end this one. */
        say("received %d\nOK", value);
        fflush(stdout);
        MPI_Send(&value, 1, MPI_INT, 1, 0, WORLD);
    } else {
        MPI_Send(&(int){42}, 1, MPI_INT, 0, 0, WORLD);
        MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(value == 42);
    }
    return 0;
}

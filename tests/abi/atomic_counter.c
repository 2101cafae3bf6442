/* Two ranks draw tickets from a counter on a third. With two hosts, only rank 1 uses the network. */
#include "check.h"

enum { ROUNDS = 15, HOLDER = 2, MANY = 1000, FEW = 10, TOTAL = MANY + FEW };

static void draw(MPI_Win win, int *tickets, int count) {
    const int one = 1;
    MPI_Win_lock_all(0, win);
    FOR(at, count) {
        MPI_Fetch_and_op(&one, &tickets[at], MPI_INT, HOLDER, 0, MPI_SUM, win);
        MPI_Win_flush(HOLDER, win);
    }
    MPI_Win_unlock_all(win);
}

int main(void) {
    MPI_Win win;
    int *counter, tickets[TOTAL];
    start();
    CHECK(size == 3);
    MPI_Win_allocate(rank == HOLDER ? sizeof(int) : 0, sizeof(int), MPI_INFO_NULL, WORLD, &counter, &win);
    FOR(round, ROUNDS + 1) {
        if (rank == HOLDER) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, HOLDER, 0, win);
            CHECK(round == 0 || *counter == TOTAL);
            *counter = 0;
            MPI_Win_unlock(HOLDER, win);
        }
        if (round == ROUNDS) break;
        MPI_Barrier(WORLD);
        if (rank != HOLDER) draw(win, tickets, rank == 0 ? MANY : FEW);
        if (rank == 1) MPI_Send(tickets, FEW, MPI_INT, 0, 0, WORLD);
        if (rank == 0) {
            int times_seen[TOTAL] = {0};
            MPI_Recv(tickets + MANY, FEW, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
            FOR(at, TOTAL) CHECK(tickets[at] >= 0 && tickets[at] < TOTAL && times_seen[tickets[at]]++ == 0);
        }
        MPI_Barrier(WORLD);
    }
    MPI_Win_free(&win);
    say("%d rounds of %d different tickets", ROUNDS, TOTAL);
    return finish();
}

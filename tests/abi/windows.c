/* Windows: fences, locks, copies with datatypes, and atomics. */
#include "check.h"

enum { COUNT = 3000 };

static MPI_Win win;
static int *mine;

static void between_fences(void) {
    MPI_Datatype spaced = spaced_int();
    int values[2 * COUNT], fetched[2 * COUNT] = {0};
    FOR(at, 2 * COUNT) values[at] = at + rank;
    FOR(at, COUNT) mine[at] = -1;
    /* Odd ranks count displacements in bytes, and even ones in ints. */
    int unit = next % 2 ? sizeof(int) : 1;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(values, 10, MPI_INT, next, 2 * unit, 10, MPI_INT, win);
    MPI_Put(values, 1200, spaced, next, 20 * unit, 1200, spaced, win);
    MPI_Put(values, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    show("put", mine, COUNT * sizeof *mine);
    MPI_Get(fetched, 100, spaced, next, 0, 100, MPI_INT, win);
    MPI_Get(fetched + 200, 1200, MPI_INT, next, 20 * unit, 1200, spaced, win);
    MPI_Win_fence(0, win);
    show("get", fetched, sizeof fetched);
    MPI_Accumulate(values, 50, MPI_INT, 0, 0, 50, spaced, MPI_SUM, win);
    MPI_Accumulate(values, 50, spaced, 0, 200, 50, MPI_INT, MPI_MAX, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    show("accumulate", mine, COUNT * sizeof *mine);
}

static void an_exclusive_lock_guards_an_increment(void) {
    int before, value;
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Get(&before, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_unlock(0, win);
    MPI_Barrier(WORLD);
    FOR(round, 20) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        MPI_Win_flush_local(0, win);
        value++;
        MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, win);
    MPI_Win_sync(win);
    CHECK(rank != 0 || mine[0] == before + 20 * size);
    MPI_Win_unlock_all(win);
}

static void atomics(void) {
    int five = 5, old, winners, pair[2] = {1, 2}, olds[2];
    MPI_Win_lock_all(0, win);
    if (rank == 0) MPI_Fetch_and_op(&five, &old, MPI_INT, 0, 1, MPI_REPLACE, win);
    MPI_Win_flush_all(win);
    MPI_Barrier(WORLD);
    int claim = 100 + rank;
    MPI_Compare_and_swap(&claim, &five, &old, MPI_INT, 0, 1, win);
    MPI_Win_flush(0, win);
    int has_won = old == 5;
    MPI_Allreduce(&has_won, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Fetch_and_op(NULL, &old, MPI_INT, 0, 1, MPI_NO_OP, win);
    MPI_Win_flush(0, win);
    CHECK(winners == 1 && has_won == (old == claim));
    MPI_Get_accumulate(pair, 2, MPI_INT, olds, 2, MPI_INT, next, 400, 2, MPI_INT, MPI_BXOR, win);
    MPI_Win_flush(next, win);
    MPI_Get_accumulate(NULL, 0, MPI_INT, pair, 2, MPI_INT, next, 400, 2, MPI_INT, MPI_NO_OP, win);
    MPI_Win_unlock_all(win);
    CHECK(pair[0] == (olds[0] ^ 1) && pair[1] == (olds[1] ^ 2));
}

static void attributes_and_errors(void) {
    MPI_Aint *bytes;
    int *base, *unit, flag;
    MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &flag);
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &bytes, &flag);
    MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, &unit, &flag);
    CHECK(flag && base == mine && *bytes == COUNT * sizeof(int) && *unit == (rank % 2 ? 1 : 4));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_RANK, MPI_Win_lock(MPI_LOCK_SHARED, size, 0, win));
    FAILS(MPI_ERR_DISP, MPI_Put(&flag, 1, MPI_INT, 0, -1, 1, MPI_INT, win));
}

int main(void) {
    start();
    MPI_Win_allocate(COUNT * sizeof(int), rank % 2 ? 1 : sizeof(int), MPI_INFO_NULL, WORLD, &mine, &win);
    RUN(between_fences);
    RUN(an_exclusive_lock_guards_an_increment);
    RUN(atomics);
    RUN(attributes_and_errors);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
    return finish();
}

/* Times reduce-scatter on a four-dimensional grid and on two of its planes. */
#include "check.h"

enum { RUNS = 3, STEP = 100, MOST = 2000 };

static void measure(const char *name, MPI_Comm whole, const int spans[4]) {
    MPI_Comm grid;
    int place, places;
    MPI_Cart_sub(whole, spans, &grid);
    MPI_Comm_rank(grid, &place);
    MPI_Comm_size(grid, &places);
    say("%s is of size %d", name, places);
    double *input = malloc(places * MOST * sizeof *input), output[MOST];
    for (int count = STEP; count <= MOST; count += STEP) {
        double seconds = 0;
        FOR(run, RUNS) {
            FOR(at, places * count) input[at] = place + run + at;
            double began = MPI_Wtime();
            MPI_Reduce_scatter_block(input, output, count, MPI_DOUBLE, MPI_SUM, grid);
            seconds += (MPI_Wtime() - began) / RUNS;
            FOR(at, count) CHECK(output[at] == places * (places - 1) / 2 + places * (run + place * count + at));
        }
        say("%d # %.1f Mbit/s", count, count * places * 64e-6 / seconds);
    }
    free(input);
    MPI_Comm_free(&grid);
}

int main(void) {
    MPI_Comm whole;
    int dims[4] = {0}, all[4] = {1, 1, 1, 1};
    start();
    MPI_Dims_create(size, 4, dims);
    MPI_Cart_create(WORLD, 4, dims, all, 0, &whole);
    measure("(X, Y, Z, T)", whole, all);
    measure("(X, Y)", whole, (int[]){1, 1, 0, 0});
    measure("(Z, T)", whole, (int[]){0, 0, 1, 1});
    MPI_Comm_free(&whole);
    return finish();
}

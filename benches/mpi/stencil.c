/* The `stencil` example's plain run, in MPI: stencil --side N --steps N */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int start[3], end[3]; } Cuboid;

static int full[3]; /* the block with its halo */
static long at(int i, int j, int k) { return ((long)i * full[1] + j) * full[2] + k; }

static void update(const double *restrict old, double *restrict new, Cuboid part) {
    long plane = at(1, 0, 0), row = at(0, 1, 0);
    for (int i = part.start[0]; i < part.end[0]; i++)
        for (int j = part.start[1]; j < part.end[1]; j++)
            for (long c = at(i, j, part.start[2]); c < at(i, j, part.end[2]); c++)
                new[c] = 0.25 * old[c] +
                         0.125 * (old[c - plane] + old[c + plane] + old[c - row] + old[c + row] + old[c - 1] + old[c + 1]);
}

static MPI_Datatype layer(int axis, int index) {
    int lens[3] = {full[0] - 2, full[1] - 2, full[2] - 2}, starts[3] = {1, 1, 1};
    MPI_Datatype type;
    lens[axis] = 1, starts[axis] = index;
    MPI_Type_create_subarray(3, full, lens, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

int main(int argc, char **argv) {
    int side = atoi(argv[2]), steps = atoi(argv[4]);
    int rank, size, dims[3] = {0}, periods[3] = {0}, coords[3], first[3], peers[6], faces = 0;
    MPI_Comm grid;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Dims_create(size, 3, dims);
    MPI_Cart_create(MPI_COMM_WORLD, 3, dims, periods, 0, &grid);
    MPI_Comm_rank(grid, &rank);
    MPI_Cart_coords(grid, rank, 3, coords);
    Cuboid own, rim[6];
    for (int d = 0; d < 3; d++) {
        int longer = side % dims[d];
        first[d] = coords[d] * (side / dims[d]) + (coords[d] < longer ? coords[d] : longer);
        full[d] = side / dims[d] + (coords[d] < longer) + 2;
        own.start[d] = 1, own.end[d] = full[d] - 1;
    }
    Cuboid interior = own;
    MPI_Datatype sent[6], received[6];
    for (int d = 0; d < 3; d++) {
        MPI_Cart_shift(grid, d, 1, &peers[2 * d], &peers[2 * d + 1]);
        sent[2 * d] = layer(d, 1), sent[2 * d + 1] = layer(d, full[d] - 2);
        received[2 * d] = layer(d, 0), received[2 * d + 1] = layer(d, full[d] - 1);
        if (peers[2 * d] != MPI_PROC_NULL) rim[faces] = interior, rim[faces++].end[d] = ++interior.start[d];
        if (peers[2 * d + 1] != MPI_PROC_NULL) rim[faces] = interior, rim[faces++].start[d] = --interior.end[d];
    }
    long count = at(full[0], 0, 0);
    double *cells = calloc(count, sizeof *cells), *next = malloc(count * sizeof *next);
#define EACH_OWN for (int i = 1; i < own.end[0]; i++) for (int j = 1; j < own.end[1]; j++) for (int k = 1; k < own.end[2]; k++)
    EACH_OWN cells[at(i, j, k)] = (3 * (first[0] + i - 1) + 5 * (first[1] + j - 1) + 7 * (first[2] + k - 1)) % 11;
    memcpy(next, cells, count * sizeof *next);

    MPI_Barrier(grid);
    double start = MPI_Wtime();
    for (int step = 0; step < steps; step++) {
        MPI_Request requests[12];
        MPI_Status statuses[12];
        for (int f = 0; f < 6; f++) MPI_Irecv(cells, 1, received[f], peers[f], f ^ 1, grid, &requests[f]);
        for (int f = 0; f < 6; f++) MPI_Isend(cells, 1, sent[f], peers[f], f, grid, &requests[6 + f]);
        update(cells, next, interior);
        MPI_Waitall(12, requests, statuses);
        for (int f = 0; f < faces; f++) update(cells, next, rim[f]);
        double *old = cells;
        cells = next, next = old;
    }
    uint64_t checksum = 0, bits;
    EACH_OWN memcpy(&bits, &cells[at(i, j, k)], sizeof bits), checksum += bits;
    MPI_Allreduce(MPI_IN_PLACE, &checksum, 1, MPI_UINT64_T, MPI_SUM, grid);
    if (rank == 0) printf("checksum %016" PRIx64 " in %.4f s\n", checksum, MPI_Wtime() - start);
    MPI_Finalize();
    return 0;
}

/* The `graph_search` example's plain run, in MPI: graph_search --scale N --searches N */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEGREE = 8 };
static const uint64_t SPREAD = 0x9e3779b97f4a7c15;
static int rank, size, scale;

static uint32_t neighbour(uint32_t vertex, uint32_t edge) {
    uint64_t hash = (uint64_t)(vertex * DEGREE + edge + 1) * SPREAD;
    return (hash ^ hash >> 32) * SPREAD >> (64 - scale);
}

/* Each destination has `room` places in `outgoing`, so nothing is packed. */
static uint64_t search(uint32_t root, uint32_t *outgoing, uint32_t *arrived, int room) {
    uint32_t ranks = size;
    char *is_reached = calloc((1 << scale) / size + 1, 1);
    int sent[size], sent_at[size], received[size], received_at[size];
    for (int r = 0; r < size; r++) sent[r] = 0, sent_at[r] = r * room;
    if (rank == 0) outgoing[sent_at[root % ranks] + sent[root % ranks]++] = root;
    for (uint64_t level = 0, distances = 0;; level++) {
        int total = 0;
        uint64_t found = 0;
        MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
        for (int r = 0; r < size; r++) received_at[r] = total, total += received[r];
        MPI_Alltoallv(outgoing, sent, sent_at, MPI_UINT32_T, arrived, received, received_at, MPI_UINT32_T, MPI_COMM_WORLD);
        for (int r = 0; r < size; r++) sent[r] = 0;
        for (int i = 0; i < total; i++) {
            if (is_reached[arrived[i] / ranks]) continue;
            is_reached[arrived[i] / ranks] = 1, found++;
            for (uint32_t edge = 0; edge < DEGREE; edge++) {
                uint32_t next = neighbour(arrived[i], edge), owner = next % ranks;
                outgoing[sent_at[owner] + sent[owner]++] = next;
            }
        }
        MPI_Allreduce(MPI_IN_PLACE, &found, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        distances += level * found;
        if (found == 0) return free(is_reached), distances;
    }
}

int main(int argc, char **argv) {
    uint32_t searches = atoi(argv[4]);
    scale = atoi(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int room = ((1 << scale) / size + 1) * DEGREE;
    uint32_t *outgoing = malloc(sizeof *outgoing * room * size), *arrived = malloc(sizeof *arrived * room * size);
    uint64_t checksum = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (uint32_t root = 0; root < searches; root++) checksum += search(root % (1u << scale), outgoing, arrived, room);
    if (rank == 0) printf("checksum %016" PRIx64 " in %.4f s\n", checksum, MPI_Wtime() - start);
    MPI_Finalize();
    return 0;
}

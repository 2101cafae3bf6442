/* Each collective that moves data: blocking and not, apart and in place, short and long, with and
 * without gaps. The digests cover the bytes that must stay untouched too. */
#include "check.h"

/* Calls the blocking or the nonblocking form, and shows the output. */
#define BOTH(blocking, nonblocking, ...)                                                        \
    FOR(waits, 2) {                                                                             \
        MPI_Request request = MPI_REQUEST_NULL;                                                 \
        FOR(at, room) in[at] = at * 7 + rank, out[at] = -at * 5 - rank;                         \
        waits ? blocking(__VA_ARGS__, WORLD) : nonblocking(__VA_ARGS__, WORLD, &request);       \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                  \
        FOR(at, room) CHECK(in[at] == at * 7 + rank);                                           \
        show(#blocking "(" #__VA_ARGS__ ")", out, room * sizeof *out);                          \
    }

static int *in, *out, room;

static void fixed(int n, MPI_Datatype type, int root) {
    void *in_place = rank == root ? MPI_IN_PLACE : in, *stays = rank == root ? MPI_IN_PLACE : out;
    BOTH(MPI_Bcast, MPI_Ibcast, out, n, rank % 2 ? MPI_INT : type, root);
    BOTH(MPI_Gather, MPI_Igather, in, n, MPI_INT, out, n, type, root);
    BOTH(MPI_Gather, MPI_Igather, in_place, n, type, out, n, type, root);
    BOTH(MPI_Scatter, MPI_Iscatter, in, n, type, out, n, MPI_INT, root);
    BOTH(MPI_Scatter, MPI_Iscatter, in, n, type, stays, n, type, root);
    BOTH(MPI_Allgather, MPI_Iallgather, in, n, MPI_INT, out, n, type);
    BOTH(MPI_Allgather, MPI_Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, n, type);
    BOTH(MPI_Alltoall, MPI_Ialltoall, in, n, type, out, n, MPI_INT);
    BOTH(MPI_Alltoall, MPI_Ialltoall, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, n, type);
}

/* The blocks lie end to end, or else backwards and apart. */
static void varying(int n, MPI_Datatype type, int root, int is_scattered) {
    void *in_place = rank == root ? MPI_IN_PLACE : in, *stays = rank == root ? MPI_IN_PLACE : out;
    int counts[size], places[size], pairs[size], spots[size], bytes[size], mine = n * (rank % 3);
    MPI_Datatype types[size], ints[size];
    FOR(p, size) {
        int apart = (size - 1 - p) * (2 * n + 1);
        counts[p] = n * (p % 3);
        pairs[p] = n * ((p + rank) % 3);
        places[p] = is_scattered ? apart : p ? places[p - 1] + counts[p - 1] : 0;
        spots[p] = is_scattered ? apart : p ? spots[p - 1] + pairs[p - 1] : 0;
        bytes[p] = 2 * sizeof(int) * spots[p];
        types[p] = p % 2 ? type : MPI_INT;
        ints[p] = MPI_INT;
    }
    BOTH(MPI_Gatherv, MPI_Igatherv, in, mine, MPI_INT, out, counts, places, type, root);
    BOTH(MPI_Gatherv, MPI_Igatherv, in_place, mine, type, out, counts, places, type, root);
    BOTH(MPI_Scatterv, MPI_Iscatterv, in, counts, places, type, out, mine, MPI_INT, root);
    BOTH(MPI_Scatterv, MPI_Iscatterv, in, counts, places, type, stays, mine, type, root);
    BOTH(MPI_Allgatherv, MPI_Iallgatherv, in, mine, MPI_INT, out, counts, places, type);
    BOTH(MPI_Allgatherv, MPI_Iallgatherv, MPI_IN_PLACE, 0, type, out, counts, places, type);
    BOTH(MPI_Alltoallv, MPI_Ialltoallv, in, pairs, spots, MPI_INT, out, pairs, spots, type);
    BOTH(MPI_Alltoallv, MPI_Ialltoallv, MPI_IN_PLACE, pairs, spots, type, out, pairs, spots, type);
    BOTH(MPI_Alltoallw, MPI_Ialltoallw, in, pairs, bytes, ints, out, pairs, bytes, types);
}

static void all(int n, int is_pooled) {
    MPI_Datatype types[] = {MPI_INT, spaced_int()};
    room = 2 * size * (2 * n + 1);
    if (is_pooled) MPI_Alloc_mem(2 * room * sizeof *in, MPI_INFO_NULL, &in);
    else in = malloc(2 * room * sizeof *in);
    out = in + room;
    FOR(which, LEN(types)) {
        say("%d values of type %d", n, which);
        fixed(n, types[which], which ? 0 : size - 1);
        FOR(is_scattered, 2) varying(n, types[which], size / 2, is_scattered);
    }
    if (is_pooled) MPI_Free_mem(in);
    else free(in);
    MPI_Type_free(&types[1]);
}

int main(void) {
    MPI_Request request;
    start();
    MPI_Ibarrier(WORLD, &request);
    all(0, 0);
    all(3, 0);
    FOR(is_pooled, 2) all(5000, is_pooled);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return finish();
}

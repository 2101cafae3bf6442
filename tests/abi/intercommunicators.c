/* Two groups of different sizes. */
#include "check.h"

static MPI_Comm inter;
static int is_first, own, peers;

static void two_groups_meet(void) {
    MPI_Comm half;
    MPI_Status status;
    int got = -1;
    is_first = rank == 1;
    MPI_Comm_split(WORLD, is_first, -rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, is_first ? size - 1 : 1, 5, &inter);
    MPI_Comm_rank(inter, &own);
    MPI_Comm_remote_size(inter, &peers);
    if (is_first) FOR(to, peers) MPI_Send(&to, 1, MPI_INT, to, 0, inter);
    if (!is_first) MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, inter, &status);
    CHECK(is_first || (got == own && status.MPI_SOURCE == 0));
    show("places", (int[]){own, peers}, 2 * sizeof(int));
}

static void collectives_cross_over(void) {
    int mine[8], all[8] = {0};
    FOR(at, 8) mine[at] = 10 * rank + at;
    int root = is_first ? 1 : own == 1 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Bcast(is_first ? all : mine, 3, MPI_INT, root, inter);
    show("bcast", all, sizeof all);
    MPI_Reduce(mine, all, 4, MPI_INT, MPI_SUM, is_first ? MPI_ROOT : 0, inter);
    show("reduce", all, sizeof all);
    MPI_Allreduce(mine, all, 4, MPI_INT, MPI_MAX, inter);
    show("allreduce", all, sizeof all);
    MPI_Allgather(mine, 2, MPI_INT, all, 2, MPI_INT, inter);
    show("allgather", all, sizeof all);
    MPI_Scatter(mine, 2, MPI_INT, all, 2, MPI_INT, is_first ? MPI_ROOT : 0, inter);
    show("scatter", all, sizeof all);
    MPI_Request request;
    MPI_Ialltoall(mine, 1, MPI_INT, all, 1, MPI_INT, inter, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    show("alltoall", all, sizeof all);
    MPI_Reduce_scatter_block(mine, all, is_first ? peers : 1, MPI_INT, MPI_SUM, inter);
    show("reduce_scatter", all, sizeof all);
}

static void groups_merge_and_split(void) {
    MPI_Comm merged, part, few;
    int places[2] = {-1, -1};
    MPI_Intercomm_merge(inter, is_first, &merged);
    MPI_Comm_rank(merged, &places[0]);
    MPI_Comm_split(inter, own, 0, &part);
    if (part != MPI_COMM_NULL) MPI_Comm_remote_size(part, &places[1]);
    show("merged and split", places, sizeof places);

    MPI_Group all, ends;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 2, (int[]){size - 1, 0}, &ends);
    if (rank == 0 || rank == size - 1) FOR(round, 3) {
        int first = rank;
        MPI_Comm_create_group(WORLD, ends, 0, &few);
        MPI_Bcast(&first, 1, MPI_INT, 0, few);
        CHECK(first == size - 1 && MPI_Comm_free(&few) == MPI_SUCCESS);
    }
}

int main(void) {
    start();
    RUN(two_groups_meet);
    RUN(collectives_cross_over);
    RUN(groups_merge_and_split);
    return finish();
}

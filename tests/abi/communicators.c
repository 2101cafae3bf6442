/* Groups, communicators, topologies and the collectives among neighbours. */
#include "check.h"

static void show_group(const char *name, MPI_Group group) {
    MPI_Group world;
    int count, ranks[size], members[size + 1];
    MPI_Comm_group(WORLD, &world);
    MPI_Group_size(group, &count);
    MPI_Group_rank(group, &members[count]);
    FOR(at, count) ranks[at] = at;
    MPI_Group_translate_ranks(group, count, ranks, world, members);
    show(name, members, (count + 1) * sizeof *members);
    MPI_Group_free(&world);
}

/* Shows its members, uses it once and frees it. */
static void show_comm(const char *name, MPI_Comm comm) {
    MPI_Group group = MPI_GROUP_EMPTY;
    int facts[2] = {0};
    if (comm != MPI_COMM_NULL) {
        MPI_Comm_group(comm, &group);
        MPI_Comm_compare(comm, WORLD, &facts[0]);
        MPI_Scan(&rank, &facts[1], 1, MPI_INT, MPI_SUM, comm);
        MPI_Comm_free(&comm);
    }
    show_group(name, group);
    show(name, facts, sizeof facts);
}

static void groups(void) {
    MPI_Group world, ends, evens, made;
    MPI_Comm comm;
    int listed[] = {size - 1, 0}, down[1][3] = {{size - 1, 0, -1}}, odds[1][3] = {{1, size - 1, 2}}, likeness;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 2, listed, &ends), show_group("incl", ends);
    MPI_Group_excl(world, 2, listed, &made), show_group("excl", made);
    MPI_Group_range_excl(world, 1, odds, &evens), show_group("range_excl", evens);
    MPI_Group_union(ends, evens, &made), show_group("union", made);
    MPI_Group_intersection(ends, evens, &made), show_group("intersection", made);
    MPI_Group_difference(evens, ends, &made), show_group("difference", made);
    MPI_Group_range_incl(world, 1, down, &made), show_group("range_incl", made);
    MPI_Group_compare(made, world, &likeness);
    CHECK(likeness == MPI_SIMILAR);
    MPI_Group_difference(ends, world, &made);
    CHECK(made == MPI_GROUP_EMPTY);
    MPI_Comm_create(WORLD, ends, &comm), show_comm("create", comm);
}

static void communicators(void) {
    MPI_Comm comm;
    MPI_Request request;
    char name[MPI_MAX_OBJECT_NAME];
    int len, local, total;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_name(comm, "twin");
    MPI_Comm_get_name(comm, name, &len), show_comm(name, comm);
    MPI_Comm_get_name(MPI_COMM_SELF, name, &len);
    MPI_Comm_dup(MPI_COMM_SELF, &comm), show_comm(name, comm);
    MPI_Comm_idup(WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE), show_comm("idup", comm);
    MPI_Comm_split(WORLD, rank % 2, 1 - rank, &comm), show_comm("split", comm);
    MPI_Comm_split(WORLD, rank ? 5 : MPI_UNDEFINED, 0, &comm), show_comm("split without 0", comm);

    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    MPI_Comm_rank(comm, &local);
    int is_leader = local == 0;
    MPI_Allreduce(&is_leader, &total, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(total == atoi(getenv("HOSTS")));
}

static void among_neighbours(MPI_Comm comm, int degree) {
    MPI_Datatype spaced = spaced_int();
    MPI_Request request;
    int in[32], out[32], counts[degree], places[degree];
    FOR(at, 32) in[at] = 100 * rank + at, out[at] = -at;
    FOR(at, degree) counts[at] = 2, places[at] = 3 * (degree - at);
    MPI_Neighbor_allgather(in, 2, MPI_INT, out, 2, spaced, comm), show("allgather", out, sizeof out);
    MPI_Ineighbor_alltoall(in, 3, spaced, out, 3, MPI_INT, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE), show("alltoall", out, sizeof out);
    MPI_Neighbor_allgatherv(in, 2, MPI_INT, out, counts, places, MPI_INT, comm), show("allgatherv", out, sizeof out);
    MPI_Neighbor_alltoallv(in, counts, places, MPI_INT, out, counts, places, spaced, comm);
    show("alltoallv", out, sizeof out);
}

static void grids(void) {
    MPI_Comm grid, copy, line;
    int dims[3] = {0, 2, 0}, periods[2] = {1, 0}, keep[2] = {0, 1}, facts[13];
    MPI_Dims_create(24, 3, dims);
    say("%d %d %d", dims[0], dims[1], dims[2]);
    dims[0] = dims[1] = 0;
    MPI_Dims_create(size, 2, dims);
    MPI_Cart_create(WORLD, 2, dims, periods, 0, &grid);
    MPI_Comm_dup(grid, &copy);
    MPI_Cart_get(copy, 2, &facts[0], &facts[2], &facts[4]);
    MPI_Cart_coords(copy, next, 2, &facts[6]);
    MPI_Cart_shift(copy, 0, -1, &facts[8], &facts[9]);
    MPI_Cart_shift(copy, 1, 1, &facts[10], &facts[11]);
    MPI_Cart_rank(copy, (int[]){-1, 0}, &facts[12]);
    show("grid", facts, sizeof facts);
    MPI_Topo_test(copy, &facts[0]);
    CHECK(facts[0] == MPI_CART);
    MPI_Cart_sub(grid, keep, &line), show_comm("sub", line);
    MPI_Cart_create(WORLD, 1, (int[]){size - 1}, periods, 0, &line);
    CHECK((line == MPI_COMM_NULL) == (rank == size - 1));
    CHECK(line == MPI_COMM_NULL || (MPI_Comm_size(line, &facts[0]), facts[0] == size - 1));
    MPI_Cart_create(WORLD, 2, dims, (int[]){0, 0}, 0, &grid);
    among_neighbours(grid, 4);
}

static void graphs(void) {
    MPI_Comm ring;
    int facts[7];
    MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, &size, 1, &next, &size, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors_count(ring, &facts[0], &facts[1], &facts[2]);
    MPI_Dist_graph_neighbors(ring, 1, &facts[3], &facts[4], 1, &facts[5], &facts[6]);
    show("graph", facts, sizeof facts);
    among_neighbours(ring, 1);
}

int main(void) {
    start();
    RUN(groups);
    RUN(communicators);
    RUN(grids);
    RUN(graphs);
    return finish();
}

/* What the standard allows at its edges, and mistakes that it wants reported. */
#include "check.h"

static void a_receive_outlasts_its_sender(void) {
    MPI_Comm comm;
    MPI_Request requests[2];
    MPI_Status status;
    int values[2], has_ended, is_cancelled;
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 0) {
        MPI_Irecv(&values[0], 1, MPI_INT, 1, 0, comm, &requests[0]);
        MPI_Irecv(&values[1], 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &requests[1]);
    } else {
        MPI_Comm_free(&comm);
    }
    FOR(round, 3) MPI_Barrier(WORLD);
    if (rank != 0) return;
    FOR(at, 2) {
        MPI_Test(&requests[at], &has_ended, &status);
        CHECK(!has_ended);
        MPI_Cancel(&requests[at]);
        MPI_Wait(&requests[at], &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
    }
    MPI_Comm_free(&comm);
}

static void a_truncated_receive_takes_its_message(void) {
    static int large[1 << 18];
    FOR(round, 2) {
        int count = round == 0 ? 2 : LEN(large);
        MPI_Request requests[2];
        int values[2] = {0}, second = 7;
        if (rank == 1) FOR(at, 2) MPI_Irecv(&values[at], 1, MPI_INT, 0, 0, WORLD, &requests[at]);
        MPI_Barrier(WORLD);
        if (rank == 0) {
            MPI_Send(large, count, MPI_INT, 1, 0, WORLD);
            MPI_Send(&second, 1, MPI_INT, 1, 0, WORLD);
        } else if (rank == 1) {
            CHECK(MPI_Wait(&requests[1], MPI_STATUS_IGNORE) == MPI_SUCCESS && values[1] == 7);
            FAILS(MPI_ERR_TRUNCATE, MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
        }
    }
}

static void nothing_is_a_valid_message(void) {
    MPI_Datatype empty, fields;
    int lens[2] = {0, 0}, places[2] = {0, 1}, bytes, value = rank, len;
    char name[MPI_MAX_OBJECT_NAME];
    CHECK(MPI_Sendrecv(NULL, 0, MPI_DATATYPE_NULL, next, 0, NULL, 0, MPI_DATATYPE_NULL, previous, 0, WORLD,
                       MPI_STATUS_IGNORE) == MPI_SUCCESS);
    MPI_Type_indexed(2, lens, places, MPI_DOUBLE, &empty);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 0}, (MPI_Datatype[]){MPI_INT, empty}, &fields);
    MPI_Type_size(committed(fields), &bytes);
    CHECK(bytes == sizeof value && MPI_Bcast(&value, 1, fields, 0, WORLD) == MPI_SUCCESS && value == 0);
    MPI_Type_get_name(MPI_DATATYPE_NULL, name, &len);
    say("%s", name);
    MPI_Comm_get_name(MPI_COMM_NULL, name, &len);
    say("%s", name);

    MPI_Request none = MPI_REQUEST_NULL;
    MPI_Status status = {.MPI_ERROR = 99};
    MPI_Wait(&none, &status);
    CHECK(status.MPI_ERROR == MPI_SUCCESS && status.MPI_SOURCE == MPI_ANY_SOURCE);
}

static void grids_are_balanced(void) {
    int sizes[] = {5040, 360, 72, 1260, 4096, 25200};
    FOR(at, LEN(sizes)) for (int count = 3; count <= 4; count++) {
        int dims[4] = {0};
        MPI_Dims_create(sizes[at], count, dims);
        say("%d: from %d down by %d", sizes[at], at == 0 && count == 3 ? dims[0] : 0, dims[0] - dims[count - 1]);
    }
    MPI_Comm grid = WORLD;
    CHECK(MPI_Cart_create(WORLD, 1, (int[]){size + 1}, (int[]){0}, 0, &grid) != MPI_SUCCESS);
    CHECK(grid == MPI_COMM_NULL);
}

static void hints_are_heeded(void) {
    MPI_Info info;
    MPI_Comm guided, shared;
    int likeness;
    void *memory;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "8192");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &guided);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &shared);
    MPI_Comm_compare(guided, shared, &likeness);
    CHECK(likeness == MPI_CONGRUENT);
    FOR(round, 4) CHECK(MPI_Alloc_mem(24, info, &memory) == MPI_SUCCESS && (uintptr_t)memory % 8192 == 0);
}

static void mistakes_are_reported(void) {
    int values[8] = {0};
    FAILS(MPI_ERR_BUFFER, MPI_Allreduce(values, values, 1, MPI_INT, MPI_SUM, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Alltoall(values, 1, MPI_INT, values, 1, MPI_INT, WORLD));
    FAILS(MPI_ERR_OP, MPI_Allreduce(values, values + 1, 1, MPI_BYTE, MPI_MAX, WORLD));
}

int main(void) {
    start();
    return_errors();
    RUN(a_receive_outlasts_its_sender);
    RUN(a_truncated_receive_takes_its_message);
    RUN(nothing_is_a_valid_message);
    RUN(grids_are_balanced);
    RUN(hints_are_heeded);
    RUN(mistakes_are_reported);
    return finish();
}

/* What this library promises beyond the standard. With an argument, it fails in the way named. */
#include "check.h"

static int mentions(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    MPI_Error_string(code, text, &len);
    return strstr(text, words) != NULL;
}

static void wild_and_stale_handles(void) {
    MPI_Comm stale, fresh, world = WORLD;
    MPI_Request request = (MPI_Request)&rank;
    int value;
    MPI_Comm_dup(WORLD, &fresh);
    stale = fresh;
    MPI_Comm_free(&fresh);
    MPI_Comm_dup(WORLD, &fresh);
    FAILS(MPI_ERR_COMM, MPI_Barrier(stale));
    FAILS(MPI_ERR_COMM, MPI_Comm_free(&stale));
    FAILS(MPI_ERR_COMM, MPI_Comm_free(&world));
    FAILS(MPI_ERR_COMM, MPI_Barrier(NULL));
    FAILS(MPI_ERR_TYPE, MPI_Type_size((MPI_Datatype)fresh, &value));
    FAILS(MPI_ERR_REQUEST, MPI_Wait(&request, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_REQUEST, MPI_Waitall(1, &request, MPI_STATUSES_IGNORE));
    FAILS(MPI_ERR_ARG, MPI_Waitall(1, NULL, MPI_STATUSES_IGNORE));
    FAILS(MPI_ERR_WIN, MPI_Win_fence(0, (MPI_Win)-1));
    FAILS(MPI_ERR_BASE, MPI_Free_mem(&value));
    FAILS(MPI_ERR_NO_MEM, MPI_Alloc_mem(INTPTR_MAX, MPI_INFO_NULL, &world));
    FAILS(MPI_ERR_OTHER, MPI_Init(NULL, NULL));
}

static void a_datatype_larger_than_memory(void) {
    MPI_Datatype large, larger;
    MPI_Type_vector(1 << 30, 1 << 20, 1 << 21, MPI_DOUBLE, &large);
    FAILS(MPI_ERR_COUNT, MPI_Type_contiguous(1 << 30, large, &larger));
    FAILS(MPI_ERR_COUNT, MPI_Send(&rank, 1 << 30, committed(large), 0, 0, WORLD));
}

static void thread_id_assigns_a_progress_thread(void) {
    MPI_Info info, used;
    char text[8];
    int len = sizeof text, flag;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_id", "3");
    MPI_Comm_set_info(WORLD, info);
    MPI_Comm_get_info(WORLD, &used);
    MPI_Info_get_string(used, "thread_id", &len, text, &flag);
    CHECK(flag && strcmp(text, "1") == 0); /* of two */
    MPI_Info_set(info, "thread_id", "first");
    FAILS(MPI_ERR_INFO_VALUE, MPI_Comm_set_info(WORLD, info));
}

static void windows_are_guarded(void) {
    MPI_Win win;
    int *base;
    MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_RMA_SYNC, MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_unlock(next, win));
    FAILS(MPI_ERR_LOCKTYPE, MPI_Win_lock(0, next, 0, win));
    MPI_Win_lock_all(0, win);
    FAILS(MPI_ERR_RMA_RANGE, MPI_Put(&rank, 1, MPI_INT, next, 2, 1, MPI_INT, win));
    FAILS(MPI_ERR_TYPE, MPI_Put(base, 2, MPI_INT, next, 0, 1, MPI_INT, win));
    FAILS(MPI_ERR_RMA_SYNC, MPI_Win_free(&win));
    MPI_Win_unlock_all(win);
    CHECK(MPI_Win_free(&win) == MPI_SUCCESS && win == MPI_WIN_NULL);
}

static void a_mismatch_is_an_error(void) {
    MPI_Comm comm;
    int values[2] = {0};
    MPI_Comm_dup(WORLD, &comm);
    int code = MPI_Allreduce(MPI_IN_PLACE, values, 1 + rank, MPI_INT, MPI_SUM, comm);
    CHECK(class_of(code) == MPI_ERR_NOT_SAME && mentions(code, "2 × i32"));
}

/* Rank 1 fails while rank 0 waits for it. */
static int fail_by(const char *way) {
    static char long_message[1 << 20] = {[(1 << 20) - 1] = 'x'};
    MPI_Request request;
    if (rank == 0) {
        long_message[sizeof long_message - 1] = 0;
        MPI_Recv(long_message, sizeof long_message, MPI_CHAR, 1, 0, WORLD, MPI_STATUS_IGNORE);
        say("received %c", long_message[sizeof long_message - 1]);
        fflush(stdout);
        return MPI_Barrier(WORLD);
    }
    if (strcmp(way, "abort") == 0) MPI_Abort(WORLD, 7);
    if (strcmp(way, "unbuffered") == 0) MPI_Bsend(&rank, 1, MPI_INT, 0, 0, WORLD);
    return MPI_Isend(long_message, sizeof long_message, MPI_CHAR, 0, 0, WORLD, &request);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "early") == 0) MPI_Barrier(WORLD);
    start();
    if (argc > 1) return fail_by(argv[1]);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    RUN(wild_and_stale_handles);
    RUN(a_datatype_larger_than_memory);
    RUN(thread_id_assigns_a_progress_thread);
    RUN(windows_are_guarded);
    RUN(a_mismatch_is_an_error);
    CHECK(finish() == MPI_SUCCESS);
    return class_of(MPI_Barrier(WORLD)) != MPI_ERR_OTHER;
}

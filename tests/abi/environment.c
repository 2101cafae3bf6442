/* Versions, timers, memory, info objects, error handlers and error classes. */
#include <unistd.h>

#include "check.h"

static void versions_and_time(void) {
    char name[MPI_MAX_PROCESSOR_NAME], host[256];
    int major, minor, len, flag, *tag_limit;
    MPI_Get_version(&major, &minor);
    say("MPI %d.%d", major, minor);
    MPI_Abi_get_version(&major, &minor);
    say("ABI %d.%d", major, minor);
    MPI_Get_processor_name(name, &len);
    gethostname(host, sizeof host);
    CHECK(strcmp(name, host) == 0 && len == (int)strlen(host));
    MPI_Is_thread_main(&flag);
    CHECK(flag);
    MPI_Query_thread(&flag);
    CHECK(flag == MPI_THREAD_MULTIPLE);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &tag_limit, &flag);
    CHECK(flag && *tag_limit >= 32767);
    double before = PMPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - before > 0.0019 && MPI_Wtick() > 0);
}

static void pooled_memory(void) {
    enum { COUNT = 100000 };
    double *values;
    MPI_Alloc_mem(COUNT * sizeof *values, MPI_INFO_NULL, &values);
    FOR(at, COUNT) values[at] = at + rank;
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_DOUBLE, MPI_MAX, WORLD);
    FOR(at, COUNT) CHECK(values[at] == at + size - 1);
    MPI_Free_mem(values);
}

static void info_objects(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY];
    int count, flag, len = 4;
    MPI_Info_create(&info);
    MPI_Info_set(info, "first", "1");
    MPI_Info_set(info, "second", "2");
    MPI_Info_set(info, "first", "replaced");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "first");
    FAILS(MPI_ERR_INFO_NOKEY, MPI_Info_delete(info, "first"));
    FAILS(MPI_ERR_INFO_KEY, MPI_Info_set(info, "", "1"));
    MPI_Info_get_nkeys(info, &count);
    MPI_Info_get_nthkey(info, 0, text);
    CHECK(count == 1 && strcmp(text, "second") == 0);
    MPI_Info_get_string(copy, "first", &len, text, &flag);
    CHECK(flag && len == 9 && strcmp(text, "rep") == 0);
    MPI_Info_get_string(info, "first", &len, text, &flag);
    CHECK(!flag);
    MPI_Info_free(&info);
    MPI_Info_free(&copy);
    CHECK(info == MPI_INFO_NULL);
}

static void error_classes(void) {
    int value = 0, len;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Datatype uncommitted;
    MPI_Group group = MPI_GROUP_NULL;
    double real = 0, other;
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    FAILS(MPI_ERR_COMM, MPI_Barrier(MPI_COMM_NULL));
    FAILS(MPI_ERR_COUNT, MPI_Send(&value, -1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    FAILS(MPI_ERR_TYPE, MPI_Send(&value, 1, uncommitted, 0, 0, WORLD));
    FAILS(MPI_ERR_RANK, MPI_Send(&value, 1, MPI_INT, size, 0, WORLD));
    FAILS(MPI_ERR_TAG, MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    FAILS(MPI_ERR_ROOT, MPI_Bcast(&value, 1, MPI_INT, size, WORLD));
    FAILS(MPI_ERR_OP, MPI_Allreduce(&real, &other, 1, MPI_DOUBLE, MPI_OP_NULL, WORLD));
    FAILS(MPI_ERR_OP, MPI_Allreduce(&real, &other, 1, MPI_DOUBLE, MPI_BAND, WORLD));
    FAILS(MPI_ERR_ARG, MPI_Comm_rank(WORLD, NULL));
    FAILS(MPI_ERR_GROUP, MPI_Group_size(group, &value));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Cartdim_get(WORLD, &value));
    MPI_Error_string(MPI_ERR_RANK, text, &len);
    CHECK(len > 0 && len == (int)strlen(text));
    MPI_Type_free(&uncommitted);
}

static MPI_Comm heard_comm;
static int heard_class;

static void note(MPI_Comm *comm, int *code, ...) {
    heard_comm = *comm;
    heard_class = class_of(*code);
}

static void a_handler_is_inherited_and_outlives_its_handle(void) {
    MPI_Errhandler handler;
    MPI_Comm parent, child;
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_get_errhandler(parent, &handler);
    CHECK(handler == MPI_ERRORS_RETURN);
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(parent, &child);
    MPI_Send(NULL, 0, MPI_INT, size, 0, child);
    CHECK(heard_comm == child && heard_class == MPI_ERR_RANK);
    MPI_Comm_call_errhandler(parent, MPI_ERR_OTHER);
    CHECK(heard_comm == parent && heard_class == MPI_ERR_OTHER);
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(child)) == child);
    MPI_Comm_free(&child);
    MPI_Comm_free(&parent);
}

int main(void) {
    int flag;
    MPI_Initialized(&flag);
    CHECK(!flag);
    start();
    return_errors();
    RUN(versions_and_time);
    RUN(pooled_memory);
    RUN(info_objects);
    RUN(error_classes);
    RUN(a_handler_is_inherited_and_outlives_its_handle);
    finish();
    MPI_Finalized(&flag);
    return !flag;
}

/* Spawning, sessions, attributes and the tools interface. With an argument, it is a child. */
#include "check.h"

/* Parents and children become one communicator, and then use it as any other. */
static int total_over(MPI_Comm inter, int is_child) {
    MPI_Comm merged;
    MPI_Win win;
    int place, total, *base;
    MPI_Intercomm_merge(inter, is_child, &merged);
    MPI_Comm_rank(merged, &place);
    MPI_Allreduce(&place, &total, 1, MPI_INT, MPI_SUM, merged);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, merged, &base, &win);
    MPI_Win_free(&win);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&inter);
    return total;
}

static char *program;

static void children_join_their_parents(void) {
    MPI_Comm children;
    int codes[2] = {-1, -1};
    MPI_Comm_spawn(program, (char *[]){"child", NULL}, 2, MPI_INFO_NULL, 0, WORLD, &children, codes);
    say("%d, codes %d %d", total_over(children, 0), codes[0], codes[1]);
}

static void a_session_makes_communicators(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int likeness;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Barrier(comm);
    MPI_Comm_compare(comm, WORLD, &likeness);
    CHECK(likeness == MPI_CONGRUENT);
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *deletions) {
    (void)comm, (void)key;
    *(long *)deletions += (long)value;
    return MPI_SUCCESS;
}

static void attributes_follow_their_communicators(void) {
    MPI_Comm first, second;
    long deletions = 0;
    int key;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &key, &deletions);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, key, (void *)1);
    MPI_Comm_set_attr(first, key, (void *)10);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_dup(first, &second);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
    CHECK(deletions == 21 && key == MPI_KEYVAL_INVALID);
}

static void tools_find_their_way_out(void) {
    int provided, count = -1, index;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    CHECK(MPI_T_cvar_get_num(&count) == MPI_SUCCESS && count >= 0);
    CHECK(MPI_T_cvar_get_index("no such variable", &index) == MPI_T_ERR_INVALID_NAME);
    MPI_T_finalize();
}

int main(int argc, char **argv) {
    program = argv[0];
    start();
    if (argc > 1) {
        MPI_Comm parents;
        MPI_Comm_get_parent(&parents);
        CHECK(size == 2 && total_over(parents, 1) > 0);
        return MPI_Finalize();
    }
    RUN(children_join_their_parents);
    RUN(a_session_makes_communicators);
    RUN(attributes_follow_their_communicators);
    RUN(tools_find_their_way_out);
    return finish();
}

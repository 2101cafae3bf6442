/* The last rank is killed, and the others go on without it. It needs unisono's own header. */
#include <signal.h>

#include "check.h"

int main(void) {
    MPI_Comm comm, rest;
    MPI_Group failed;
    start();
    int count, flag = 0xf0 | 1 << rank;
    return_errors();
    int classes[] = {MPIX_ERR_PROC_FAILED_PENDING, MPIX_ERR_REVOKED, MPI_T_ERR_CANNOT_INIT, MPI_T_ERR_PVAR_NO_ATOMIC};
    for (int i = 0; i < 4; i++) CHECK(MPI_Error_class(classes[i], &count) == MPI_SUCCESS && count == classes[i]);
    MPI_Comm_dup(WORLD, &comm);
    MPIX_Comm_agree(comm, (int[]){1});
    if (rank == size - 1) raise(SIGKILL);
    CHECK(MPI_Barrier(comm) != MPI_SUCCESS);
    MPI_Request request;
    int any = 1;
    MPIX_Comm_iagree(comm, &any, &request);
    FAILS(MPIX_ERR_PROC_FAILED, MPI_Wait(&request, MPI_STATUS_IGNORE));
    FAILS(MPIX_ERR_PROC_FAILED, MPIX_Comm_agree(comm, &any));
    MPIX_Comm_get_failed(comm, &failed);
    MPI_Group_size(failed, &count);
    CHECK(count == 1 && MPIX_Comm_ack_failed(comm, size, &count) == MPI_SUCCESS && count == 1);
    CHECK(MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS && flag == 0xf0);
    MPIX_Comm_revoke(comm);
    MPIX_Comm_shrink(comm, &rest);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, rest) == MPI_SUCCESS);
    say("%d survivors", count);
    return MPI_Finalize();
}

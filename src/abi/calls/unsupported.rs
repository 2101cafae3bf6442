//! The rest of the standard's functions, which link and fail.
//!
//! Each is listed under the arguments that come before its communicator or window, whose error
//! handler hears of the call. On 64-bit Linux every argument takes one word, and those that follow
//! can be left undeclared.

use super::*;
use crate::abi::argument::Argument;
use crate::abi::export::raise;
use crate::abi::failure::Route;
use crate::abi::win::Win;

#[cold]
fn refuse(function: &str, route: Option<Route>) -> c_int {
    raise(function, route, Class::UnsupportedOperation.because("unisono does not support it"))
}

macro_rules! unsupported {
    ($($arguments:tt $($name:ident)*;)*) => { $($(unsupported!(@ $name $arguments);)*)* };
    (@ $name:ident ()) => {
        export_plain!(fn $name() -> c_int { refuse(stringify!($name), None) });
    };
    (@ $name:ident ($($skipped:ident)* : $object:ty)) => {
        export_plain!(fn $name($($skipped: usize,)* object: Handle<$object>) -> c_int {
            refuse(stringify!($name), object.route())
        });
    };
}

unsupported! {
    () Abi_get_fortran_booleans Abi_get_fortran_info Abi_set_fortran_booleans Abi_set_fortran_info
        Add_error_class Add_error_code Add_error_string Buffer_attach Buffer_attach_c Buffer_detach
        Buffer_detach_c Buffer_flush Buffer_iflush Close_port Comm_create_from_group
        Comm_create_keyval Comm_disconnect Comm_free_keyval Comm_join File_call_errhandler
        File_close File_create_errhandler File_delete File_get_amode File_get_atomicity
        File_get_byte_offset File_get_errhandler File_get_group File_get_info File_get_position
        File_get_position_shared File_get_size File_get_type_extent File_get_type_extent_c
        File_get_view File_iread File_iread_c File_iread_all File_iread_all_c File_iread_at
        File_iread_at_c File_iread_at_all File_iread_at_all_c File_iread_shared File_iread_shared_c
        File_iwrite File_iwrite_c File_iwrite_all File_iwrite_all_c File_iwrite_at File_iwrite_at_c
        File_iwrite_at_all File_iwrite_at_all_c File_iwrite_shared File_iwrite_shared_c
        File_preallocate File_read File_read_c File_read_all File_read_all_c File_read_all_begin
        File_read_all_begin_c File_read_all_end File_read_at File_read_at_c File_read_at_all
        File_read_at_all_c File_read_at_all_begin File_read_at_all_begin_c File_read_at_all_end
        File_read_ordered File_read_ordered_c File_read_ordered_begin File_read_ordered_begin_c
        File_read_ordered_end File_read_shared File_read_shared_c File_seek File_seek_shared
        File_set_atomicity File_set_errhandler File_set_info File_set_size File_set_view File_sync
        File_write File_write_c File_write_all File_write_all_c File_write_all_begin
        File_write_all_begin_c File_write_all_end File_write_at File_write_at_c File_write_at_all
        File_write_at_all_c File_write_at_all_begin File_write_at_all_begin_c File_write_at_all_end
        File_write_ordered File_write_ordered_c File_write_ordered_begin File_write_ordered_begin_c
        File_write_ordered_end File_write_shared File_write_shared_c Get_count_c Get_elements_c
        Get_elements_x Get_hw_resource_info Grequest_complete Grequest_start Group_from_session_pset
        Imrecv_c Info_create_env Intercomm_create_from_groups Keyval_create Keyval_free Lookup_name
        Mrecv_c Op_create_c Open_port Pack_external Pack_external_c Pack_external_size
        Pack_external_size_c Parrived Pready Pready_list Pready_range Publish_name Reduce_local_c
        Register_datarep Register_datarep_c Remove_error_class Remove_error_code Remove_error_string
        Session_attach_buffer Session_attach_buffer_c Session_call_errhandler
        Session_create_errhandler Session_detach_buffer Session_detach_buffer_c Session_finalize
        Session_flush_buffer Session_get_errhandler Session_get_info Session_get_nth_pset
        Session_get_num_psets Session_get_pset_info Session_iflush_buffer Session_init
        Session_set_errhandler Start Startall Status_set_cancelled Status_set_elements
        Status_set_elements_c Status_set_elements_x Status_set_error Status_set_source
        Status_set_tag Type_contiguous_c Type_create_darray Type_create_darray_c
        Type_create_f90_complex Type_create_f90_integer Type_create_f90_real Type_create_hindexed_c
        Type_create_hindexed_block_c Type_create_hvector_c Type_create_indexed_block_c
        Type_create_keyval Type_create_resized_c Type_create_struct_c Type_create_subarray_c
        Type_delete_attr Type_free_keyval Type_get_attr Type_get_contents Type_get_contents_c
        Type_get_envelope Type_get_envelope_c Type_get_extent_c Type_get_extent_x
        Type_get_true_extent_c Type_get_true_extent_x Type_get_value_index Type_indexed_c
        Type_match_size Type_set_attr Type_size_c Type_size_x Type_vector_c Unpack_external
        Unpack_external_c Unpublish_name Win_create_keyval Win_free_keyval T_category_changed
        T_category_get_categories T_category_get_cvars T_category_get_events T_category_get_index
        T_category_get_info T_category_get_num T_category_get_num_events T_category_get_pvars
        T_cvar_get_index T_cvar_get_info T_cvar_get_num T_cvar_handle_alloc T_cvar_handle_free
        T_cvar_read T_cvar_write T_enum_get_info T_enum_get_item T_event_callback_get_info
        T_event_callback_set_info T_event_copy T_event_get_index T_event_get_info T_event_get_num
        T_event_get_source T_event_get_timestamp T_event_handle_alloc T_event_handle_free
        T_event_handle_get_info T_event_handle_set_info T_event_read T_event_register_callback
        T_event_set_dropped_handler T_finalize T_init_thread T_pvar_get_index T_pvar_get_info
        T_pvar_get_num T_pvar_handle_alloc T_pvar_handle_free T_pvar_read T_pvar_readreset
        T_pvar_reset T_pvar_session_create T_pvar_session_free T_pvar_start T_pvar_stop T_pvar_write
        T_source_get_info T_source_get_num T_source_get_timestamp;
    (: Comm) Attr_delete Attr_get Attr_put Barrier_init Comm_attach_buffer Comm_attach_buffer_c
        Comm_create_group Comm_delete_attr Comm_detach_buffer Comm_detach_buffer_c Comm_flush_buffer
        Comm_iflush_buffer Comm_remote_group Comm_remote_size Comm_set_attr Dist_graph_create
        File_open Graph_create Graph_get Graph_map Graph_neighbors Graph_neighbors_count
        Graphdims_get Intercomm_create Intercomm_merge;
    (_a: Comm) Win_create_dynamic;
    (_a _b: Comm) Pack_size_c;
    (_a _b _c: Comm) Comm_accept Comm_connect Win_allocate_c Win_allocate_shared
        Win_allocate_shared_c;
    (_a _b _c _d: Comm) Bcast_c Bcast_init Bcast_init_c Ibcast_c Win_create Win_create_c;
    (_a _b _c _d _e: Comm) Allreduce_c Allreduce_init Allreduce_init_c Bsend Bsend_c Bsend_init
        Bsend_init_c Comm_spawn Exscan_c Exscan_init Exscan_init_c Iallreduce_c Ibsend Ibsend_c
        Iexscan_c Irecv_c Ireduce_scatter_c Ireduce_scatter_block_c Irsend_c Iscan_c Isend_c
        Issend_c Recv_c Recv_init Recv_init_c Reduce_scatter_c Reduce_scatter_block_c
        Reduce_scatter_block_init Reduce_scatter_block_init_c Reduce_scatter_init
        Reduce_scatter_init_c Rsend_c Rsend_init Rsend_init_c Scan_c Scan_init Scan_init_c Send_c
        Send_init Send_init_c Ssend_c Ssend_init Ssend_init_c;
    (_a _b _c _d _e _f: Comm) Allgather_c Allgather_init Allgather_init_c Alltoall_c Alltoall_init
        Alltoall_init_c Comm_spawn_multiple Iallgather_c Ialltoall_c Ineighbor_allgather_c
        Ineighbor_alltoall_c Ireduce_c Neighbor_allgather_c Neighbor_allgather_init
        Neighbor_allgather_init_c Neighbor_alltoall_c Neighbor_alltoall_init
        Neighbor_alltoall_init_c Pack_c Precv_init Psend_init Reduce_c Reduce_init Reduce_init_c
        Unpack_c;
    (_a _b _c _d _e _f _g: Comm) Allgatherv_c Allgatherv_init Allgatherv_init_c Gather_c Gather_init
        Gather_init_c Iallgatherv_c Igather_c Ineighbor_allgatherv_c Iscatter_c Isendrecv_replace_c
        Neighbor_allgatherv_c Neighbor_allgatherv_init Neighbor_allgatherv_init_c Scatter_c
        Scatter_init Scatter_init_c Sendrecv_replace_c;
    (_a _b _c _d _e _f _g _h: Comm) Alltoallv_c Alltoallv_init Alltoallv_init_c Alltoallw_c
        Alltoallw_init Alltoallw_init_c Gatherv_c Gatherv_init Gatherv_init_c Ialltoallv_c
        Ialltoallw_c Igatherv_c Ineighbor_alltoallv_c Ineighbor_alltoallw Ineighbor_alltoallw_c
        Iscatterv_c Neighbor_alltoallv_c Neighbor_alltoallv_init Neighbor_alltoallv_init_c
        Neighbor_alltoallw Neighbor_alltoallw_c Neighbor_alltoallw_init Neighbor_alltoallw_init_c
        Scatterv_c Scatterv_init Scatterv_init_c;
    (_a _b _c _d _e _f _g _h _i _j: Comm) Isendrecv_c Sendrecv_c;
    (: Win) Win_attach Win_complete Win_delete_attr Win_detach Win_get_info Win_set_attr
        Win_set_info Win_shared_query Win_shared_query_c Win_test Win_wait;
    (_a _b: Win) Win_post Win_start;
    (_a _b _c _d _e _f _g: Win) Get_c Put_c Rget Rget_c Rput Rput_c;
    (_a _b _c _d _e _f _g _h: Win) Accumulate_c Raccumulate Raccumulate_c;
    (_a _b _c _d _e _f _g _h _i _j _k: Win) Get_accumulate_c Rget_accumulate Rget_accumulate_c;
}

//! The sizes and offsets of Apple's structures that the libc crate lacks, and the numbers that select them.
//!
//! The comment after each constant is a C expression. `.ci/macos` asserts that it has this value in Apple's headers.

pub const PROCESS_BYTES: usize = 648; // sizeof(struct kinfo_proc)
pub const PROCESS_START_SECONDS: usize = 0; // offsetof(struct kinfo_proc, kp_proc.p_starttime.tv_sec)
pub const PROCESS_START_MICROS: usize = 8; // offsetof(struct kinfo_proc, kp_proc.p_starttime.tv_usec)
pub const PROCESS_STATE: usize = 36; // offsetof(struct kinfo_proc, kp_proc.p_stat)
pub const PROCESS_NAME: usize = 243; // offsetof(struct kinfo_proc, kp_proc.p_comm)
pub const PROCESS_NAME_BYTES: usize = 16; // MAXCOMLEN
pub const PROCESS_USER: usize = 420; // offsetof(struct kinfo_proc, kp_eproc.e_ucred.cr_uid)
pub const PROCESS_PARENT: usize = 560; // offsetof(struct kinfo_proc, kp_eproc.e_ppid)
pub const PROCESS_GROUP: usize = 564; // offsetof(struct kinfo_proc, kp_eproc.e_pgid)

pub const VNODE_FLAVOR: i32 = 2; // PROC_PIDFDVNODEPATHINFO
pub const VNODE_BYTES: usize = 1200; // sizeof(struct vnode_fdinfowithpath)
pub const VNODE_DEVICE: usize = 24; // offsetof(struct vnode_fdinfowithpath, pvip.vip_vi.vi_stat.vst_dev)
pub const VNODE_MODE: usize = 28; // offsetof(struct vnode_fdinfowithpath, pvip.vip_vi.vi_stat.vst_mode)
pub const VNODE_INODE: usize = 32; // offsetof(struct vnode_fdinfowithpath, pvip.vip_vi.vi_stat.vst_ino)
pub const VNODE_PATH: usize = 176; // offsetof(struct vnode_fdinfowithpath, pvip.vip_path)

pub const DIRECTORIES_FLAVOR: i32 = 9; // PROC_PIDVNODEPATHINFO
pub const DIRECTORIES_BYTES: usize = 2352; // sizeof(struct proc_vnodepathinfo)
pub const DIRECTORIES_CURRENT: usize = 152; // offsetof(struct proc_vnodepathinfo, pvi_cdir.vip_path)

pub const PIPE_FLAVOR: i32 = 6; // PROC_PIDFDPIPEINFO
pub const PIPE_BYTES: usize = 184; // sizeof(struct pipe_fdinfo)
pub const PIPE_HANDLE: usize = 160; // offsetof(struct pipe_fdinfo, pipeinfo.pipe_handle)
pub const PIPE_PEER: usize = 168; // offsetof(struct pipe_fdinfo, pipeinfo.pipe_peerhandle)
pub const PIPE_STATUS: usize = 176; // offsetof(struct pipe_fdinfo, pipeinfo.pipe_status)

pub const SOCKET_FLAVOR: i32 = 3; // PROC_PIDFDSOCKETINFO
pub const SOCKET_BYTES: usize = 792; // sizeof(struct socket_fdinfo)
pub const SOCKET_HANDLE: usize = 160; // offsetof(struct socket_fdinfo, psi.soi_so)
pub const SOCKET_KIND: usize = 256; // offsetof(struct socket_fdinfo, psi.soi_kind)
pub const SOCKET_PORT: usize = 268; // offsetof(struct socket_fdinfo, psi.soi_proto.pri_tcp.tcpsi_ini.insi_lport)
pub const SOCKET_STATE: usize = 344; // offsetof(struct socket_fdinfo, psi.soi_proto.pri_tcp.tcpsi_state)
pub const KIND_TCP: u32 = 2; // SOCKINFO_TCP
pub const STATE_LISTENING: u32 = 1; // TSI_S_LISTEN

pub const DESCRIPTOR_BYTES: usize = 8; // sizeof(struct proc_fdinfo)
pub const DESCRIPTOR_NUMBER: usize = 0; // offsetof(struct proc_fdinfo, proc_fd)
pub const DESCRIPTOR_TYPE: usize = 4; // offsetof(struct proc_fdinfo, proc_fdtype)
pub const TYPE_SOCKET: u32 = 2; // PROX_FDTYPE_SOCKET

// These are in no public header. They are from bsd/sys/proc_info_private.h and bsd/sys/pipe.h of xnu-11417.
pub const IDS_FLAVOR: i32 = 17;
pub const IDS_BYTES: usize = 56;
pub const IDS_OWN: usize = 16;
pub const IDS_PARENT: usize = 24;
/// A reader is blocked on the pipe.
pub const PIPE_WANTS_READ: u32 = 8;

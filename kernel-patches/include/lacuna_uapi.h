/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/* The ioctls of /dev/lacuna, and of the sessions that it makes. */
#ifndef LACUNA_UAPI_H
#define LACUNA_UAPI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define LACUNA_INTERFACE_VERSION 3

#define LACUNA_MAX_SESSIONS_PER_USER 64
#define LACUNA_MAX_THREADS 256
#define LACUNA_MAX_CONTEXTS 64
#define LACUNA_MAX_MEMORY 0x100000000000ULL /* 16 TiB */
/* Bases and discarding apply to the memory from here on. */
#define LACUNA_GUEST_AREA (LACUNA_MAX_MEMORY / 2)
#define LACUNA_CHUNK_SIZE 0x200000ULL
#define LACUNA_MAX_RECORD 4096

#define LACUNA_KEY_SIZE 32
#define LACUNA_TAG_SIZE 16

#define LACUNA_IO 0xe7

/* On the device. It returns LACUNA_INTERFACE_VERSION, in every version. */
#define LACUNA_GET_VERSION _IO(LACUNA_IO, 0x00)

/*
 * On the device. It takes flags, and returns a new session's descriptor. The
 * session's memory is what mmap with MAP_SHARED gives, at any offset below
 * LACUNA_MAX_MEMORY. It starts as zeros. A page is charged to the cgroup of
 * the process in which it faults. Shared futexes, and so thread stacks, work
 * only in a mapping that has MADV_NOHUGEPAGE, below LACUNA_GUEST_AREA. No
 * mapping crosses that offset. SEEK_DATA and SEEK_HOLE work, in whole chunks.
 *
 * EUSERS: the user has too many. EBUSY: the host is hibernating or shutting
 * down. EOPNOTSUPP: kprobes are turned off.
 */
#define LACUNA_CREATE_SESSION _IO(LACUNA_IO, 0x01)
#define LACUNA_KEEP_IN_RAM 0x1
/* It holds no secret. It can be frozen, stays in RAM, and outlasts hibernation. */
#define LACUNA_PUBLIC 0x2

/*
 * A base is a file that stands for public pages. It lasts while it is open, or
 * a session has it. Its pages are charged to whoever made them, and never swap.
 */
struct lacuna_base_name {
	__u8 bytes[32];
};

/* Of the guest area. */
struct lacuna_range {
	__aligned_u64 offset;
	__aligned_u64 length;
};

struct lacuna_filling {
	struct lacuna_range range;
	__aligned_u64 address;
};

/* On the device. They return a new base, and one that this user has sealed (or ENOENT). */
#define LACUNA_CREATE_BASE _IO(LACUNA_IO, 0x02)
#define LACUNA_FIND_BASE _IOW(LACUNA_IO, 0x03, struct lacuna_base_name)
/* On a base. EROFS: it is sealed. This copies whole pages into it, each place once. */
#define LACUNA_FILL_BASE _IOW(LACUNA_IO, 0x04, struct lacuna_filling)
#define LACUNA_SEAL_BASE _IOW(LACUNA_IO, 0x05, struct lacuna_base_name)

/* The rest are on a session. This returns 1 if its memory can swap, or 0. */
#define LACUNA_CAN_SWAP _IO(LACUNA_IO, 0x10)

/*
 * Makes the calling thread a member. The session's end kills the thread's
 * process, and erases its kernel stack and saved registers. The death of the
 * last member ends the session. The thread must have set no_new_privs.
 */
#define LACUNA_JOIN _IO(LACUNA_IO, 0x11)

/*
 * Takes the descriptor of the caller's KVM machine. Once nothing else uses the
 * machine, the session's end destroys it, and erases all that KVM then frees.
 * The caller is a member. A session has one machine, and a machine one session.
 */
#define LACUNA_ADOPT_VM _IO(LACUNA_IO, 0x12)

/*
 * Ends the session, as the last close does, and waits until it is erased. It
 * returns what ended it first. ENOTRECOVERABLE: a kernel stack or the machine
 * was freed before it could be erased.
 */
#define LACUNA_END _IO(LACUNA_IO, 0x13)

/*
 * Takes the descriptor of a sealed base. The guest area starts as its pages,
 * and a write copies one into the session's own memory. EEXIST: the session has
 * a base, or that area has been mapped.
 */
#define LACUNA_ADOPT_BASE _IO(LACUNA_IO, 0x14)

/*
 * Returns a sealed base that holds what the guest area does, which nothing
 * should be writing. The session then shares it. EPERM: it is not public.
 */
#define LACUNA_FREEZE _IO(LACUNA_IO, 0x15)

/* Zeroes whole chunks, and frees their pages unless they are pinned. */
#define LACUNA_DISCARD _IOW(LACUNA_IO, 0x16, struct lacuna_range)

enum lacuna_ending {
	LACUNA_RUNNING,
	LACUNA_ENDED_BY_OWNER,
	LACUNA_ENDED_BY_HIBERNATION,
	LACUNA_ENDED_BY_SHUTDOWN,
	/* A swapped page was changed, or could not be read. */
	LACUNA_ENDED_BY_BAD_SWAP,
};

/*
 * A context is an AES-256-GCM key for one direction. Nothing reads the key
 * back. A record's nonce is four zero bytes and then its counter, big-endian,
 * and a sealing context chooses the counter itself. Only members use contexts.
 */
struct lacuna_new_context {
	__aligned_u64 key_address;
	__u32 direction;
	__u32 zero;
};

#define LACUNA_SEALS 1
#define LACUNA_OPENS 2

struct lacuna_seal {
	__aligned_u64 counter;
	__u8 tag[LACUNA_TAG_SIZE];
};

struct lacuna_record {
	__u32 context;
	__u32 length;
	__aligned_u64 address;
	struct lacuna_seal seal;
};

/* Returns the context's number, which means something in this session only. */
#define LACUNA_CREATE_CONTEXT _IOW(LACUNA_IO, 0x20, struct lacuna_new_context)
/* Takes that number. */
#define LACUNA_DESTROY_CONTEXT _IO(LACUNA_IO, 0x21)
/* Seals or opens a record in place. EBADMSG: it was changed. */
#define LACUNA_APPLY_CONTEXT _IOWR(LACUNA_IO, 0x22, struct lacuna_record)

/*
 * These need lacuna_snd, and give ENOPKG without it. Sound is 16-bit stereo.
 * ENODEV: the session has no card for that direction, or the card is gone.
 */
#define LACUNA_SOUND_RATE 48000
#define LACUNA_SOUND_FRAME 4
#define LACUNA_MAX_SOUND_BACKLOG 32768

#define LACUNA_PLAYBACK 0
#define LACUNA_CAPTURE 1

/*
 * Takes an O_PATH descriptor of an ALSA PCM device that the caller may open, and
 * gives the session that direction of the card until the session or the calling
 * process ends. Sessions share it. EBUSY: a program has it. EOPNOTSUPP: it is not
 * HD Audio, USB or SOF, or lacks the format. EEXIST: the session has that
 * direction already.
 */
#define LACUNA_ATTACH_CARD _IO(LACUNA_IO, 0x30)
/* Returns once the devices that no other session has are closed. */
#define LACUNA_DETACH_CARDS _IO(LACUNA_IO, 0x31)
/* Only members use the next five. These two take a direction. */
#define LACUNA_START_SOUND _IO(LACUNA_IO, 0x32)
#define LACUNA_STOP_SOUND _IO(LACUNA_IO, 0x33)
/* Returns how many of the session's bytes the card has yet to play. */
#define LACUNA_SOUND_BACKLOG _IO(LACUNA_IO, 0x34)
/* Opens a record, and mixes it in after the backlog. EAGAIN: that is too long. */
#define LACUNA_PLAY _IOW(LACUNA_IO, 0x35, struct lacuna_record)
/* Seals up to a record of what the card captured. Both return a count of bytes. */
#define LACUNA_RECORD _IOWR(LACUNA_IO, 0x36, struct lacuna_record)
/*
 * Keeps a socket open until the session has lost its playback device, and that is
 * closed or left to other sessions. A reservation on D-Bus thus outlasts a kill.
 */
#define LACUNA_HOLD_SOCKET _IO(LACUNA_IO, 0x37)
/* Scales what the session plays by the argument over LACUNA_FULL_GAIN, which is its limit. */
#define LACUNA_SET_SOUND_GAIN _IO(LACUNA_IO, 0x38)
#define LACUNA_FULL_GAIN 32768

struct lacuna_host_sound {
	__u64 address;
	__u64 length;
};

/* As LACUNA_PLAY, for the host's own sound, which is in clear and has its own backlog. */
#define LACUNA_PLAY_HOST_SOUND _IOW(LACUNA_IO, 0x39, struct lacuna_host_sound)

/*
 * These need lacuna_net, and give ENOPKG without it. A port is an open file of
 * /dev/lacuna-net. It polls readable while a frame or a new error waits.
 */
struct lacuna_new_port {
	__s32 descriptor;
	__u32 interface;
	/* The module fills in these two. The address is random. */
	__u32 doubts;
	__u8 address[6];
	__u16 zero;
};

/* Reasons why copies of frames could stay on the host. */
#define LACUNA_DOUBT_DRIVER 0x01 /* no residue test has covered it */
#define LACUNA_DOUBT_OFFLOADS 0x02 /* GRO or LRO is on, or scatter-gather off */
#define LACUNA_DOUBT_JUMBO_FRAMES 0x04
#define LACUNA_DOUBT_TAPPED 0x08 /* a packet socket takes all, or it is promiscuous */
#define LACUNA_DOUBT_HOOKED 0x10 /* XDP, tc, netfilter's ingress, or RPS */
#define LACUNA_DOUBT_BOUNCED 0x20 /* DMA goes through swiotlb */

/*
 * Gives the session a port on the interface of that index, until it ends.
 * EMEDIUMTYPE: it is not a wired Ethernet card. EBUSY: a bridge, bond or macvlan
 * has it. ENETDOWN: it is down. EEXIST: the session or the port is taken.
 */
#define LACUNA_ATTACH_PORT _IOWR(LACUNA_IO, 0x40, struct lacuna_new_port)
/*
 * Only members use those that follow. ENODEV: the session has no port, or the
 * interface is gone. ESTALE: the port began with no doubts, and one has arisen.
 *
 * This opens a record, which is one frame, and sends it. EACCES: it is not IPv4,
 * IPv6 or ARP from the port's address. EMSGSIZE, ENOBUFS: it is lost.
 *
 * A record that is longer than any frame is TCP for the card to cut, followed by
 * the segments' size as a __u16. EOPNOTSUPP: the card cannot.
 */
#define LACUNA_MAX_BATCH 32768
#define LACUNA_SEND_FRAME _IOW(LACUNA_IO, 0x41, struct lacuna_record)
/* Seals as many frames as fit, each after its length as a __u16. Returns the record's length. */
#define LACUNA_RECEIVE_FRAME _IOWR(LACUNA_IO, 0x42, struct lacuna_record)

/*
 * These need lacuna_usb, and give ENOPKG without it. A claim is a file, which
 * polls readable while a report waits. Its last close resets the device, and
 * gives it back to the host's drivers in the configuration that it came in.
 */
struct lacuna_new_claim {
	/* From usbfs, of a device that the caller may write to. */
	__s32 descriptor;
	__u32 flags;
};

#define LACUNA_EVEN_IF_CAPTURED 0x1

/*
 * Returns a claim's descriptor. EBUSY: the device has one. EINVAL: it is a hub.
 * ESTALE, from any of these: usbmon captures its bus, and that flag is absent.
 */
#define LACUNA_BORROW_USB _IOW(LACUNA_IO, 0x50, struct lacuna_new_claim)

struct lacuna_report {
	struct lacuna_record record;
	__s32 claim;
	/* The number of an interrupt-IN endpoint, whose interface usbfs has claimed. */
	__u32 endpoint;
};

/*
 * Only members use those that follow. This starts a read of up to the record's
 * length, and gives EINPROGRESS until the device has answered. Then it seals
 * the report, and returns its length. EPIPE: a stall. EOVERFLOW: the report was
 * longer. EBUSY: usbfs does not have the interface. ENODEV: the device is gone.
 */
#define LACUNA_READ_REPORT _IOWR(LACUNA_IO, 0x51, struct lacuna_report)
/* Ends a read, and drops its report. It ignores the record. */
#define LACUNA_CANCEL_REPORT _IOW(LACUNA_IO, 0x52, struct lacuna_report)

#endif

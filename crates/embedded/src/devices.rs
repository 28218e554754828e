//! Which devices a container that is not privileged may open.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use setpoint_runtime::cgroup::{Cgroup, Version};

use crate::error::Context;
use crate::sys;

/// Character devices by major and minor number: null, zero, full, random, urandom, tty, ptmx, every pts, and net/tun,
/// which VPNs expect and which is of no use without `NET_ADMIN`.
const ALLOWED: [(i32, Option<i32>); 9] = [
    (1, Some(3)),
    (1, Some(5)),
    (1, Some(7)),
    (1, Some(8)),
    (1, Some(9)),
    (5, Some(0)),
    (5, Some(2)),
    (136, None),
    (10, Some(200)),
];

/// Any device's node may be made, but only those above may be opened.
pub(crate) fn restrict(cgroup: &Cgroup) -> io::Result<()> {
    match cgroup.version() {
        Version::V1 => {
            cgroup.set("devices", "devices.deny", "a")?;
            let opened = ALLOWED.iter().map(|(major, minor)| {
                format!("c {major}:{} rwm", minor.map_or_else(|| "*".to_owned(), |minor| minor.to_string()))
            });
            let mut rules = ["c *:* m".to_owned(), "b *:* m".to_owned()].into_iter().chain(opened);
            rules.try_for_each(|rule| cgroup.set("devices", "devices.allow", rule))
        }
        Version::V2 => sys::attach_device_filter(File::open(cgroup.folder("devices"))?.as_fd(), &program())
            .cannot("restrict the container's devices"),
    }
}

/// The rules in eBPF. The program is given `struct bpf_cgroup_dev_ctx`, and returns 1 to allow.
fn program() -> Vec<[u8; 8]> {
    const LOAD: u8 = 0x61;
    const AND: u8 = 0x57;
    const SHIFT_RIGHT: u8 = 0x77;
    const SET: u8 = 0xb7;
    const SKIP_IF_EQUAL: u8 = 0x15;
    const SKIP_UNLESS_EQUAL: u8 = 0x55;
    const EXIT: u8 = 0x95;
    const MKNOD: i32 = 1;
    const CHARACTER: i32 = 2;
    let [result, context, kind, access, major, minor] = [0, 1, 2, 3, 4, 5];

    let step = |code: u8, to: u8, from: u8, offset: i16, value: i32| {
        let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), value.to_ne_bytes());
        [code, registers, a, b, c, d, e, f]
    };
    let answer = |allow| [step(SET, result, 0, 0, allow), step(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        step(LOAD, kind, context, 0, 0),
        step(AND, kind, 0, 0, 0xffff),
        step(LOAD, access, context, 0, 0),
        step(SHIFT_RIGHT, access, 0, 0, 16),
        step(LOAD, major, context, 4, 0),
        step(LOAD, minor, context, 8, 0),
        step(SKIP_UNLESS_EQUAL, access, 0, 2, MKNOD),
    ];
    program.extend(answer(1));
    program.push(step(SKIP_IF_EQUAL, kind, 0, 2, CHARACTER));
    program.extend(answer(0));
    for (wanted_major, wanted_minor) in ALLOWED {
        program.push(step(SKIP_UNLESS_EQUAL, major, 0, 2 + i16::from(wanted_minor.is_some()), wanted_major));
        program.extend(wanted_minor.map(|wanted| step(SKIP_UNLESS_EQUAL, minor, 0, 2, wanted)));
        program.extend(answer(1));
    }
    program.extend(answer(0));
    program
}

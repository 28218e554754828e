//! Resources, in the kernel's units.

/// The span over which a processor limit is enforced.
pub const CPU_PERIOD_MICROS: u64 = 100_000;
pub(super) const LEAST_SHARES: u64 = 2;
pub(super) const MOST_SHARES: u64 = 262_144;
pub(super) const MOST_WEIGHT: u64 = 10_000;
const LEAST_QUOTA_MICROS: u64 = 1000;
/// The kernel counts a quota in 44 bits.
const MOST_QUOTA_MICROS: u64 = (1 << 44) - 1;

/// Version 1's `cpu.shares` for a request: 1024 for a core.
pub fn cpu_shares(request_millis: u64) -> u64 {
    (request_millis.saturating_mul(1024) / 1000).clamp(LEAST_SHARES, MOST_SHARES)
}

/// The processor time that a limit allows in each period.
pub fn cpu_quota_micros(limit_millis: u64) -> u64 {
    limit_millis.saturating_mul(CPU_PERIOD_MICROS / 1000).clamp(LEAST_QUOTA_MICROS, MOST_QUOTA_MICROS)
}

/// Version 2's `cpu.weight`: the range of shares, mapped onto 1 to 10,000.
pub(super) fn cpu_weight(request_millis: u64) -> u64 {
    1 + (cpu_shares(request_millis) - LEAST_SHARES) * (MOST_WEIGHT - 1) / (MOST_SHARES - LEAST_SHARES)
}

//! Three servers on three members of etcd. After each round of faults, every server must take writes again.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::schedule::{self, Fault, Kind, Round};
use super::{Setting, Verdict};
use crate::history::Operation;
use crate::lab::network::{self, Host};
use crate::lab::process::Process;
use crate::lab::{etcd, server};
use crate::load::Load;
use crate::{Result, eventually};

/// Seven programs share the machine with the load, and etcd holds an election if it is starved.
const REST: Duration = Duration::from_millis(30);

pub(super) fn run(setting: &mut Setting, faults: u32) -> Result<Verdict> {
    let rounds = schedule::draw(faults, &mut setting.chance);
    network::build()?;
    let (mut cluster, mut endpoints) = (Cluster::default(), Vec::new());
    for member in Host::members() {
        cluster.processes.insert(member, etcd::start(member, &setting.folder)?);
    }
    cluster.leader()?;
    for (number, host) in Host::servers().enumerate() {
        // Each names another member first.
        let mut urls = Vec::from_iter(Host::members().map(etcd::url));
        urls.rotate_left(number);
        let flags = [format!("--etcd-servers={}", urls.join(",")), format!("--advertise-address={}", host.address())];
        let (data, log) = (setting.folder.join(host.to_string()), setting.folder.join(format!("{host}.log")));
        let (process, endpoint) = server::start(host.command(&setting.binary), &flags, host.address(), &data, log)?;
        cluster.processes.insert(host, process);
        endpoints.push(endpoint);
    }
    let load = Load::start(endpoints, REST, &mut setting.chance)?;
    let course = cluster.endure(&load, &rounds, faults);
    setting.verdict(load, faults, course)
}

#[derive(Default)]
struct Cluster {
    processes: BTreeMap<Host, Process>,
    /// The hosts that drop packets.
    deaf: BTreeSet<Host>,
    compactions: u32,
}

impl Cluster {
    fn endure(&mut self, load: &Load, rounds: &[Round], faults: u32) -> Result {
        let (mut recoveries, mut writes_amid_faults) = (Vec::new(), 0);
        self.await_writes(load)?;
        for round in rounds {
            let (leader, mut began) = (self.leader()?, None);
            for fault in &round.faults {
                self.inflict(load, *fault, leader)?;
                began = began.or(Some(load.now()));
                sleep(round.hold);
            }
            if round.compacts {
                self.compact(load);
            }
            let amid = load.since(began.unwrap_or_default());
            writes_amid_faults += amid.iter().filter(|operation| operation.is_acknowledged_write()).count();
            self.heal(load)?;
            let healed = Instant::now();
            self.await_writes(load).map_err(|error| format!("after {round:?}: {error}"))?;
            recoveries.push(healed.elapsed().as_secs_f64());
        }
        recoveries.sort_by(f64::total_cmp);
        let (median, longest) = (recoveries[recoveries.len() / 2], recoveries[recoveries.len() - 1]);
        println!("  faults:  {faults} in {} rounds, with {} compactions in all", rounds.len(), self.compactions);
        println!("  service: {writes_amid_faults} writes were acknowledged amid faults");
        println!("  healing: every server took writes again after {median:.1} s (median), {longest:.1} s at most");
        // Or the history would show only how the servers behave when all is well.
        if faults >= 10 && (writes_amid_faults < faults as usize || self.compactions == 0) {
            return Err("too little happened amid the faults: too few writes, or no compaction".into());
        }
        Ok(())
    }

    fn inflict(&mut self, load: &Load, Fault { kind, server, member }: Fault, leader: Host) -> Result {
        let member = member.unwrap_or(leader);
        load.note(format!("{kind:?}, given {server} and {member}, with {leader} leading"));
        self.check()?;
        let others = |hosts: &[Host]| Vec::from_iter(Host::all().filter(|host| !hosts.contains(host)));
        match kind {
            Kind::KillServer => self.process(server)?.kill(),
            Kind::KillMember => self.process(member)?.kill(),
            Kind::KillAllMembers => Host::members().try_for_each(|member| self.process(member)?.kill()),
            Kind::PauseServer => self.process(server)?.pause(),
            Kind::PauseMember => self.process(member)?.pause(),
            Kind::CutOffServer => self.part(&[server], &Vec::from_iter(Host::members())),
            Kind::CutOffMember => self.part(&[member], &Vec::from_iter(Host::members().filter(|it| *it != member))),
            Kind::Split => self.part(&[server, member], &others(&[server, member])),
            Kind::DeafenMember => self.deafen(&[member], &others(&[member])),
            Kind::Compact => {
                self.compact(load);
                Ok(())
            }
        }
    }

    fn part(&mut self, these: &[Host], those: &[Host]) -> Result {
        self.deafen(these, those)?;
        self.deafen(those, these)
    }

    fn deafen(&mut self, hosts: &[Host], senders: &[Host]) -> Result {
        self.deaf.extend(hosts);
        hosts.iter().try_for_each(|host| host.ignore(senders))
    }

    /// It fails while etcd has no quorum, which is no fault of the servers.
    fn compact(&mut self, load: &Load) {
        if etcd::compact().is_ok() {
            load.note("compacted");
            self.compactions += 1;
        }
    }

    fn heal(&mut self, load: &Load) -> Result {
        load.note("healing");
        std::mem::take(&mut self.deaf).into_iter().try_for_each(Host::hear_all)?;
        self.check()?;
        self.processes.values_mut().try_for_each(Process::revive)
    }

    fn await_writes(&mut self, load: &Load) -> Result {
        load.await_each((5, "acknowledged writes"), Operation::is_acknowledged_write, || self.check())
    }

    fn leader(&mut self) -> Result<Host> {
        eventually("etcd to have a leader", || self.check().map(|()| etcd::leader().ok_or("it has none".into())))
    }

    fn check(&mut self) -> Result {
        self.processes.values_mut().try_for_each(Process::check)
    }

    fn process(&mut self, host: Host) -> Result<&mut Process> {
        Ok(self.processes.get_mut(&host).ok_or_else(|| format!("nothing runs on {host}"))?)
    }
}

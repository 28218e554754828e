//! `setpoint up`: every role in one process.

use setpoint_api::core::v1::Node;
use setpoint_apiserver::ApiServer;
use setpoint_reconcile::{Client, Election, Key};

use crate::files::blocking;
use crate::node::{self, Choice, Claim, Member, Obstacle};
use crate::roles::{Access, CONTROLLER_MANAGER, SCHEDULER};
use crate::server::{Admin, Server};
use crate::tasks::Tasks;
use crate::{Error, apply, console, elected, flags, install, moving, peers, pki, roles};

/// Leaves what it has started in `roles` and `server`, for the caller to stop however this ends.
pub(crate) async fn run(mut flags: flags::Up, roles: &mut Tasks, server: &mut Option<Server>) -> Result<(), Error> {
    let paths = std::mem::take(&mut flags.apply);
    let manifests = if paths.is_empty() { None } else { Some(blocking(move || apply::read(&paths)).await?) };
    let choice = Choice::of(flags.runtime, flags.nodes.is_some(), Obstacle::here())?;
    moving::catch_up(&flags.server, &flags.agent.node_ip)?;
    peers::join(&flags.join, &mut flags.server).await?;
    let real = claim_machine(choice, &mut flags)?;
    let mut controllers = flags.controllers.config()?;
    controllers.networking.service_ranges = flags.server.settings().service_ranges;
    flags.server.authentication.enable_bootstrap_token_auth.get_or_insert(true);
    let client_ca = flags.server.client_ca_file.clone();
    let server = server.insert(Server::start(flags.server, Admin::Always).await?);
    if controllers.root_ca.is_empty() {
        controllers.root_ca = server.root_ca();
    }
    server.issuer()?.inspect(|own| controllers.signing.fall_back_on(own));

    let elections = [CONTROLLER_MANAGER, SCHEDULER].map(|it| flags.election.election(it, server.is_one_of_several()));
    if elections[0].is_none() {
        server.api.expect_no_leaders();
        if !flags.election_terms.is_empty() {
            console::warn(format_args!("ignoring {}: there is no election", flags.election_terms.join(", ")));
        }
    }
    let simulated = (real.is_none() && choice != Choice::None).then(|| flags.nodes.unwrap_or(1));
    let grace_period = controllers.node_monitor_grace_period;
    let delivery = roles::delivery(&controllers, server.folder().into_iter().map(Into::into).collect());
    let has_own_kinds = !delivery.controllers.is_empty();
    start_roles(&server.api, elections, (controllers, delivery, flags.scheduler.config()), simulated, roles);
    let admin = Client::in_process(roles::admin(&server.api), "setpoint");
    if has_own_kinds {
        install::soon(admin.clone(), roles).await;
    }
    let nodes = match real {
        Some((name, mut claim)) => {
            node::equip_soon(&admin).await;
            warn_of_simulated(&admin).await;
            let given = client_ca.as_deref().map(pki::given::client_roots_text).transpose()?.unwrap_or_default();
            let authorities = [&server.root_ca(), given.as_bytes()].join(&b'\n');
            claim.report_within(grace_period);
            claim.start(Member { client: Access::to(&server.api).node(&name), name, authorities }, None, roles).await?
        }
        None => {
            simulated.map_or("none: pods stay Pending until a node joins".into(), |it| choice.describe_simulated(it))
        }
    };
    server.announce("Setpoint is ready.", &[("Nodes", nodes)]).await?;

    let applying = async {
        let Some(manifests) = manifests else { return Ok(()) };
        apply::run(manifests, admin).await
    };
    tokio::select! {
        Err(error) = applying => Err(error.into()),
        error = roles.failure() => Err(error),
        error = server.tasks.failure() => Err(error),
    }
}

/// The `simulated` nodes go where the controllers do, since each server would give them the same names.
fn start_roles(
    api: &ApiServer,
    elections: [Option<Election>; 2],
    (controllers, delivery, scheduler): (
        setpoint_controllers::Config,
        setpoint_delivery::Config,
        setpoint_scheduler::Config,
    ),
    simulated: Option<u16>,
    tasks: &mut Tasks,
) {
    let start_controllers = move |access: &Access, tasks: &mut Tasks| {
        let caches = roles::start_controllers(access, controllers.clone(), tasks);
        roles::start_delivery(access, delivery.clone(), &caches, tasks);
        simulated.inspect(|nodes| roles::start_nodes(access, *nodes, &controllers, &caches, tasks));
        caches
    };
    let [Some(for_controllers), Some(for_scheduler)] = elections else {
        let access = Access::to(api);
        return roles::start_scheduler(&access, scheduler, start_controllers(&access, tasks), tasks);
    };
    elected::run(api, CONTROLLER_MANAGER, for_controllers, tasks, move |access, term| {
        drop(start_controllers(access, term))
    });
    elected::run(api, SCHEDULER, for_scheduler, tasks, move |access, term| {
        roles::start_scheduler(access, scheduler.clone(), access.schedulers_caches(term), term);
    });
}

/// Pods would be given to the nodes of an earlier start, or stay on them, and never run.
async fn warn_of_simulated(admin: &Client) {
    if let Ok(Some(_)) = admin.get::<Node>(&Key::cluster("simulated-1")).await {
        console::warn(
            "the cluster still has simulated nodes from an earlier start, and pods on them do not run\n  \
             Remove them with `kubectl delete nodes --selector=simulate.setpoint.dev/node`.",
        );
    }
}

/// For a real node: takes the machine, and opens the API server to its pods. Also returns its name.
fn claim_machine(choice: Choice, flags: &mut flags::Up) -> Result<Option<(String, Claim)>, Error> {
    let Choice::Real(runtime) = choice else { return Ok(None) };
    let name = node::name_or_hosts(flags.hostname_override.as_deref())?;
    let folder = node::folder_in(flags.server.data_dir.as_deref())?;
    let server = &mut flags.server;
    let named = server.advertise_address.into_iter().chain(server.bind_address).find(|it| !it.is_unspecified());
    let claim = Claim::take(runtime, &folder, *flags.agent.clone(), flags.kubelet_port, named)?;
    // Pods call the API server at the address that it advertises.
    if named.into_iter().chain(server.bind_address).any(|address| address.is_loopback()) {
        console::warn("the API server listens on loopback, where pods cannot reach it");
    }
    server.advertise_address = named.or(Some(claim.address()));
    Ok(Some((name, claim)))
}

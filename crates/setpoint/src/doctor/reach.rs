//! Whether the servers are where they are said to be, and ready.

use std::path::Path;

use setpoint_reconcile::{Connection, Readiness};

use super::Report;
use crate::notes::Notes;
use crate::pki;

const TOPIC: &str = "reach";

pub(super) fn check_own_address(notes: &Notes, report: &Report) {
    let (Some(address), Ok(held)) = (notes.addresses.first(), pki::host_addresses()) else { return };
    if held.contains(address) {
        report.fine("address", format_args!("{address} is this machine's"));
    } else {
        let advice = "A running server follows by itself. Give nodes on other machines the new address with --server.";
        report.warning(
            "address",
            format_args!("the server last advertised {address}, which this machine no longer has\n{advice}"),
        );
    }
}

pub(super) async fn check(kubeconfig: &Path, report: &mut Report) {
    let connection = match Connection::from_kubeconfig(kubeconfig, None).await {
        Ok(connection) => connection,
        Err(error) => {
            return report.problem(
                TOPIC,
                format_args!("{error}\nRemove it. A server writes a new one, and a node joins again."),
            );
        }
    };
    for (address, readiness) in connection.survey(kubeconfig.parent()).await {
        match readiness {
            Readiness::Ready => report.fine(TOPIC, format_args!("the server at {address} is ready")),
            Readiness::Refuses(code) => report.problem(
                TOPIC,
                format_args!("the server at {address} answers {code} to {}\nCheck its certificate, and that the clocks agree.", kubeconfig.display()),
            ),
            Readiness::Unready => report.problem(
                TOPIC,
                format_args!("the server at {address} runs, but its store fails\nIts log says why. Run `setpoint doctor` on its machine."),
            ),
            Readiness::Silent(cause) => report.problem(
                TOPIC,
                format_args!("cannot reach the server at {address}: {cause}\nStart it. If it runs, check its address and any firewall."),
            ),
        }
    }
}

//! `setpoint token`: the command that joins another machine.

use std::net::{IpAddr, SocketAddr};

use setpoint_api::core::v1::Secret;
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{ByteString, Time};
use setpoint_reconcile::{Client, Connection, Key, Write};
use setpoint_tls::Pin;

use super::equip;
use super::join::{self, BootstrapToken, JoinError, ServerUrl, pin_of_pem};
use crate::peers::Invitation;
use crate::{Error, console, flags, kubeconfig};

/// Past this a token is as good as permanent, and a certificate is the better credential.
const MOST_DAYS: u64 = 365;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenError {
    #[error("--ttl is more than {MOST_DAYS} days\n  Give a shorter one, and make a new token when you need it.")]
    TooLong,
    #[error("cannot make a token: {0}\n  Check that the cluster runs, and that the kubeconfig is an administrator's.")]
    Api(#[from] setpoint_reconcile::Error),
    #[error("the kubeconfig names no authority to pin\n  Use the one in the cluster's data folder.")]
    NoAuthority,
    #[error(
        "the API server tells other machines of no address\n  \
         Start it with --advertise-address, or say with --server how the new machine reaches it."
    )]
    NoAddress,
    #[error("the API server does not accept such tokens\n  Start it with --enable-bootstrap-token-auth.")]
    Disabled,
    #[error("no machine could join: {0}")]
    Unusable(#[from] JoinError),
}

pub(crate) async fn print_command(flags: flags::Token) -> Result<(), Error> {
    if flags.ttl.as_secs() > MOST_DAYS * 24 * 3600 {
        return Err(TokenError::TooLong.into());
    }
    let path = kubeconfig::named_by(&flags.reach)?;
    let folder = path.parent().filter(|_| flags.reach.kubeconfig.is_none());
    let invitation = (flags.server == Some(None)).then(|| Invitation::from_folder(folder)).transpose()?;
    let admin = Connection::from_kubeconfig(&path, None).await?.client("setpoint");
    let pin = kubeconfig::trusted_in(&path).as_deref().and_then(pin_of_pem).ok_or(TokenError::NoAuthority)?;
    let token = BootstrapToken::random().map_err(Error::System)?;
    let ends = Time::now().plus_seconds(flags.ttl.as_secs_f64().ceil() as i64);
    let mut secret = secret_of(&token, ends);
    let mut named = flags.server.flatten();
    if let Some(invitation) = &invitation {
        invitation.put_in(&mut secret);
        // A server that serves only its own machine can still be joined there.
        let own = folder.and_then(kubeconfig::last_server);
        match advertised(&admin).await? {
            None => named = own.map(Into::into),
            Some(_) if invitation.is_local => {
                console::warn("etcd is on loopback; on another machine, add --etcd-servers")
            }
            Some(_) => {}
        }
    }
    let (server, secret) = issue(&admin, named, pin, &token, secret).await?;
    if invitation.is_some() {
        Invitation::allow(&admin, &secret, &token).await.map_err(TokenError::Api)?;
    }
    let (server, token) = (server.to_string(), token.reveal());
    let server = if server.contains('[') { console::shell_word(&server) } else { server.as_str().into() };
    let words = format!("{server} --token={token} --ca-hash={pin}");
    if let Some(invitation) = invitation {
        console::note(format_args!(
            "Run this on the new server. It joins until {ends},\n\
             and until then whoever has it can take over the cluster.\n"
        ));
        console::say(format_args!("setpoint up --join={words} {}", invitation.last_words()));
    } else {
        console::note(format_args!("Run this as root on the new machine. It joins until {ends}.\n"));
        console::say(format_args!("setpoint node --server={words}"));
    }
    Ok(())
}

/// Stores the token's `secret`, and returns it with the address to join at.
async fn issue(
    admin: &Client,
    named: Option<ServerUrl>,
    pin: Pin,
    token: &BootstrapToken,
    secret: Secret,
) -> Result<(ServerUrl, Secret), TokenError> {
    // An address that was named may lead to the server only from outside, so only the advertised one is tried.
    let (server, trusted) = match named {
        Some(server) => (server, None),
        None => {
            let server = advertised(admin).await?.ok_or(TokenError::NoAddress)?;
            (server.clone(), Some(join::recognise(server, pin).await?))
        }
    };
    equip::equip(admin).await?;
    equip::allow_joining(admin).await?;
    let secret: Secret = admin.write(&Write::create(secret)).await?.decode()?;
    if let Some(trusted) = trusted
        && !join::accepts(&trusted, token).await?
    {
        admin.write(&Write::delete(&secret)).await?;
        return Err(TokenError::Disabled);
    }
    Ok((server, secret))
}

async fn advertised(admin: &Client) -> Result<Option<ServerUrl>, TokenError> {
    let slice = admin.get::<EndpointSlice>(&Key::new("default", "kubernetes")).await?.unwrap_or_default();
    let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok());
    let addresses = slice.endpoints.iter().flatten().flat_map(|endpoint| endpoint.addresses.iter().flatten());
    let address = addresses.filter_map(|address| address.parse().ok()).find(|address: &IpAddr| !address.is_loopback());
    Ok(address.zip(port).map(|pair| SocketAddr::from(pair).into()))
}

fn secret_of(token: &BootstrapToken, ends: Time) -> Secret {
    let fields = [
        ("description", "Made by setpoint token"),
        ("token-id", token.id()),
        ("token-secret", token.secret()),
        ("expiration", &ends.to_string()),
        ("usage-bootstrap-authentication", "true"),
        ("auth-extra-groups", equip::JOINERS),
    ];
    Secret {
        metadata: ObjectMeta::named("kube-system", &token.secret_name()),
        type_: "bootstrap.kubernetes.io/token".into(),
        data: fields.into_iter().map(|(name, value)| (name.into(), ByteString(value.into()))).collect(),
        ..Secret::default()
    }
}

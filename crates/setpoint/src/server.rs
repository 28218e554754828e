//! The API server with all that it stands on: the data folder, the store, the socket and the certificates.

use std::net::{SocketAddr, TcpListener};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use setpoint_api::Time;
use setpoint_apiserver::{ApiServer, Config, Tls};
use setpoint_store::{Failure, Store};

use crate::files::blocking;
use crate::kubeconfig::{self, Kubeconfig};
use crate::notes::{Link, Notes, Whereabouts};
use crate::pki::{self, Authority, HostAddresses, PkiError, Serving};
use crate::storage::Opened;
use crate::tasks::Tasks;
use crate::threads::Threads;
use crate::{Error, console, flags, keys, listen, moving, storage};

/// How often a running server gives its kubeconfig a new certificate, which is valid for a year.
const KUBECONFIG_RENEWAL: Duration = Duration::from_secs(30 * 24 * 3600);

/// When the cluster's own authority is trusted for clients, and signs an administrator's kubeconfig.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admin {
    Always,
    /// As upstream, `--client-ca-file` then names every authority that is trusted.
    UnlessClientCa,
    /// The cluster is a test's, which brings its own certificates. It has no folder unless one is named.
    Never,
}

pub(crate) struct Server {
    pub(crate) api: ApiServer,
    pub(crate) tasks: Tasks,
    opened: Opened,
    place: Place,
    kubeconfig: Option<Kubeconfig>,
    _network: Threads,
}

#[derive(Clone)]
struct Place {
    /// Without one, objects are kept in memory.
    folder: Option<PathBuf>,
    bound: SocketAddr,
    advertised: SocketAddr,
    /// Its link, if that is or was an address of this machine that can change.
    link: Option<Link>,
    /// The members, if the objects are in etcd.
    etcd: Option<String>,
}

/// What the certificate flags name.
struct Given {
    serving: Option<CertifiedKey>,
    client_roots: Option<Vec<CertificateDer<'static>>>,
}

/// The cluster's own authority.
struct Own {
    authority: Authority,
    unsaved: pki::Unsaved,
    /// Whether it is trusted for clients.
    has_admin: bool,
}

/// What a server takes from the machine before it answers anyone.
pub(crate) struct Grounds {
    flags: flags::Server,
    config: Config,
    token_key: Option<pki::token_key::Unsaved>,
    own: Option<Own>,
    given: Given,
    listener: TcpListener,
    opened: Opened,
    place: Place,
    /// Unless they are as they were.
    notes: Option<Notes>,
}

impl Grounds {
    pub(crate) async fn acquire(flags: flags::Server, admin: Admin) -> Result<Self, Error> {
        blocking(move || acquire(flags, admin)).await
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.place.folder.as_deref()
    }
}

impl Server {
    /// Returns once requests are served.
    pub(crate) async fn start(flags: flags::Server, admin: Admin) -> Result<Self, Error> {
        Self::start_on(Grounds::acquire(flags, admin).await?).await
    }

    pub(crate) async fn start_on(grounds: Grounds) -> Result<Self, Error> {
        let Grounds { flags, config, token_key, own, given, listener, opened, place, notes } = grounds;
        // Each of these waits for the disk.
        let (saved, credentials, api) = tokio::join!(
            biased;
            blocking(|| token_key.map(pki::token_key::Unsaved::save).transpose()),
            blocking({
                let place = place.clone();
                move || credentials(&flags, given, &place, own)
            }),
            ApiServer::start(opened.store.clone(), config),
        );
        let ((tls, kubeconfig), api) = (credentials?, api?);
        saved?;
        // Only now, so that a start which lacks a key does not make the folder forget where that is.
        if let Some((notes, folder)) = notes.zip(place.folder.clone()) {
            // A full disk must not keep the cluster from being read.
            blocking(move || notes.write(&folder)).await.unwrap_or_else(console::warn);
        }
        let (network, mut tasks) = (Threads::start("network").map_err(Error::System)?, Tasks::default());
        let on_network = network.handle().enter();
        let listener = tokio::net::TcpListener::from_std(listener).map_err(Error::System)?;
        let (serving, stop) = (api.clone(), tasks.token());
        tasks.try_spawn("the API server", async move { Ok(serving.serve(listener, tls, stop).await?) });
        drop(on_network);
        if let Some(link) = place.link.clone() {
            moving::follow(place.advertised.ip(), link, &mut tasks);
        }
        if opened.store.is_shared() {
            let watching = tasks.token().run_until_cancelled_owned(until_replaced(opened.store.clone()));
            tasks.try_spawn("the watch on etcd", async { watching.await.unwrap_or(Ok(())) });
        }
        Ok(Self { api, tasks, opened, place, kubeconfig, _network: network })
    }

    /// Writes the kubeconfig, if there is to be one, and tells the user where things are. `details` adds lines.
    pub(crate) async fn announce(&mut self, title: &str, details: &[(&str, String)]) -> Result<(), Error> {
        let data = self.place.folder.as_ref().map_or("in memory".into(), |folder| folder.display().to_string());
        let mut usual = vec![("API server", self.place.to_string()), ("Data", data)];
        usual.extend(self.place.etcd.clone().map(|members| ("etcd", members)));
        let mut text = format!("{title}\n");
        text.extend(usual.iter().chain(details).map(|(name, value)| format!("  {name:<12}{value}\n")));
        if let Some(kubeconfig) = self.kubeconfig.clone() {
            match write(&kubeconfig).await {
                // As on a full disk.
                Err(error) if kubeconfig.path.is_file() => console::warn(error),
                outcome => outcome?,
            }
            text += &format!("\nexport KUBECONFIG={}\n", console::shell_word(&kubeconfig.path.to_string_lossy()));
            let renewal = self.tasks.token().run_until_cancelled_owned(renew(kubeconfig));
            self.tasks.spawn("the renewal of the kubeconfig", async { _ = renewal.await });
        }
        console::say(text);
        Ok(())
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.place.folder.as_deref()
    }

    pub(crate) fn is_one_of_several(&self) -> bool {
        self.opened.store.is_shared()
    }

    /// The cluster's own authority as PEM, if the server uses it for a kubeconfig.
    pub(crate) fn root_ca(&self) -> Vec<u8> {
        self.kubeconfig.as_ref().map(|kubeconfig| kubeconfig.authority.pem.clone()).unwrap_or_default()
    }

    /// The same authority, to sign with.
    pub(crate) fn issuer(&self) -> Result<Option<setpoint_controllers::Issuer>, PkiError> {
        self.kubeconfig.as_ref().map(|kubeconfig| kubeconfig.authority.for_requests()).transpose()
    }

    /// Finishes open requests, then closes the store.
    pub(crate) async fn stop(self) {
        self.api.leave().await;
        self.tasks.stop().await;
        self.opened.store.close().await;
    }
}

/// Takes the port and the folder. The folder comes last, so that no other mistake leaves one behind.
fn acquire(mut flags: flags::Server, admin: Admin) -> Result<Grounds, Error> {
    let now = Time::now();
    let folder = match flags.data_dir.as_deref() {
        None if admin == Admin::Never => None,
        named => Some(folder_or_default(named)?),
    };
    let copied_keys = folder.as_ref().map(|folder| folder.join(keys::GIVEN)).filter(|path| path.exists());
    flags.encryption_provider_config = flags.encryption_provider_config.or(copied_keys);
    let mut config = flags.config()?;
    config.authentication.lapsed_nodes = admin == Admin::Always;
    let pair = flags.tls_cert_file.as_ref().zip(flags.tls_private_key_file.as_ref());
    let given = Given {
        serving: pair.map(|(chain, key)| pki::given::serving(chain, key, now)).transpose()?,
        client_roots: flags.client_ca_file.as_ref().map(|path| pki::given::client_roots(path, now)).transpose()?,
    };
    if let Some(path) = &flags.client_ca_file {
        config.aggregation.client_authorities = pki::given::client_roots_text(path)?;
    }
    let earlier = folder.as_deref().map(Notes::read).transpose()?.unwrap_or_default();
    let mut notes = earlier.clone();
    let mut open_store = || match &folder {
        Some(folder) => {
            let makes_authority = given.serving.is_none() && !folder.join("ca.key").exists();
            storage::open(folder, &mut notes, &flags.storage, makes_authority)
        }
        None => Ok(Opened { store: Store::in_memory(), _lock: None }),
    };
    let address = listen::bind_address(flags.bind_address, flags.advertise_address);
    let last_port = folder.as_deref().and_then(kubeconfig::last_server).map(|server| server.port());
    let (listener, port) = match listen::listen(SocketAddr::new(address, flags.secure_port), last_port) {
        // If the last cluster here is still running, the store names its process.
        Err(error) if last_port.is_some() => {
            return Err(open_store().err().unwrap_or(error.into()));
        }
        other => other?,
    };
    let opened = open_store()?;
    if let Some(folder) = &folder {
        // In etcd, it would shut out every server that lacks this folder, Kubernetes' own among them.
        let wants_key = admin == Admin::Always && flags.encryption_provider_config.is_none();
        crate::encryption::add_own_keys(&mut config.encryption, folder, wants_key && !opened.store.is_shared())?;
        if wants_key && !folder.join(crate::encryption::FILE).exists() {
            console::warn("Secrets are stored in etcd unencrypted\n  Give all servers --encryption-provider-config.");
        }
    }
    let advertised =
        listen::advertised_address(flags.advertise_address, address, || pki::host_addresses().unwrap_or_default());
    let link = moving::note(&mut notes, advertised);
    notes.keys = flags.encryption_provider_config.as_ref().map(path::absolute).transpose().map_err(Error::System)?;
    notes.flags.clone_from(&flags.cluster_wide);
    notes.files.clone_from(&flags.naming_files);
    let place = Place {
        link,
        etcd: if let Some(Whereabouts::Etcd(etcd)) = &notes.store { Some(etcd.servers.join(",")) } else { None },
        folder: folder.map(path::absolute).transpose().map_err(Error::System)?,
        bound: SocketAddr::new(address, port),
        advertised: SocketAddr::new(advertised, port),
    };
    config.advertised = place.advertised;
    let mut token_key = None;
    if let (Some(folder), signer @ None) = (&place.folder, &mut config.authentication.service_accounts.signer) {
        let (own, unsaved) = pki::token_key::open(folder)?;
        (*signer, token_key) = (Some(own), unsaved);
    }
    let own = own_authorities(&flags, &given, &place, admin, &mut config)?;
    // Nothing under `up` makes a cluster IP lead anywhere.
    config.aggregation.routes_to_endpoints |=
        admin == Admin::Always && flags.aggregation.enable_aggregator_routing.is_none();
    let notes = Some(notes).filter(|notes| *notes != earlier);
    Ok(Grounds { flags, config, token_key, own, given, listener, opened, place, notes })
}

/// A restart decides what to make of an etcd that has been replaced.
async fn until_replaced(store: Store) -> Result<(), Error> {
    while let Some(silence) = store.silence() {
        silence.await;
        if let Err(failure @ Failure::Replaced(_)) = store.health() {
            return Err(Error::StoreEnded(failure));
        }
    }
    Ok(())
}

/// Loads or makes the authorities that no flag stands in for, and tells `config` of all that are trusted.
fn own_authorities(
    flags: &flags::Server,
    given: &Given,
    place: &Place,
    admin: Admin,
    config: &mut Config,
) -> Result<Option<Own>, Error> {
    let now = Time::now();
    let has_admin = admin == Admin::Always || (admin == Admin::UnlessClientCa && given.client_roots.is_none());
    if given.serving.is_some() && !has_admin {
        return Ok(None);
    }
    let folder = place.folder.as_ref().ok_or(PkiError::NoCertificate)?;
    let (authority, unsaved) = Authority::prepare(folder, &pki::CLUSTER, now)?;
    if has_admin {
        config.aggregation.client_authorities += &format!("\n{}", String::from_utf8_lossy(&authority.pem));
    }
    if config.front_proxy.authorities.is_empty() && flags.aggregation.proxy_client_cert_file.is_none() {
        pki::front_proxy::add_own(config, folder, now)?;
    }
    if flags.kubelets.kubelet_client_certificate.is_none() {
        let issued = authority.caller_of_nodes(now)?;
        config.nodes.show_issued(issued.certificate.pem(), issued.key.serialize_pem())?;
    }
    Ok(Some(Own { authority, unsaved, has_admin }))
}

pub(crate) fn folder_or_default(named: Option<&Path>) -> Result<PathBuf, Error> {
    named.map(Path::to_owned).or_else(default_folder).ok_or(Error::NoHome)
}

fn default_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("setpoint"))
}

fn credentials(
    flags: &flags::Server,
    given: Given,
    place: &Place,
    own: Option<Own>,
) -> Result<(Tls, Option<Kubeconfig>), PkiError> {
    let (mut client_roots, serving) = (given.client_roots.unwrap_or_default(), given.serving);
    let Some((Own { authority, unsaved, has_admin }, folder)) = own.zip(place.folder.as_ref()) else {
        let certificate = Arc::new(rustls::sign::SingleCertAndKey::from(serving.ok_or(PkiError::NoCertificate)?));
        return Ok((Tls { certificate, client_roots }, None));
    };
    unsaved.save()?;
    let (authority, now) = (Arc::new(authority), Time::now());
    let mut kubeconfig = None;
    if has_admin {
        client_roots.push(authority.certificate.clone());
        let server_name = serving.is_some().then_some(pki::OWN_NAME);
        kubeconfig = Some(Kubeconfig::claim(folder, authority.clone(), place.local(), server_name));
    }
    let mut names = pki::usual_names(&flags.settings().service_ranges);
    names.extend([place.local(), place.advertised].map(|address| address.ip().to_string()));
    names.extend_from_slice(&flags.tls_san);
    let follow = place.bound.ip().is_unspecified().then(|| Box::new(pki::host_addresses) as HostAddresses);
    let certificate = Arc::new(Serving::new(authority, names, follow, serving, now)?);
    Ok((Tls { certificate, client_roots }, kubeconfig))
}

async fn write(kubeconfig: &Kubeconfig) -> Result<(), PkiError> {
    let kubeconfig = kubeconfig.clone();
    blocking(move || kubeconfig.write(Time::now())).await
}

async fn renew(kubeconfig: Kubeconfig) {
    loop {
        tokio::time::sleep(KUBECONFIG_RENEWAL).await;
        if let Err(error) = write(&kubeconfig).await {
            console::warn(error);
        }
    }
}

impl Place {
    fn local(&self) -> SocketAddr {
        SocketAddr::new(listen::local_address(self.bound.ip()), self.bound.port())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bound.ip() {
            address if address.is_unspecified() => {
                write!(formatter, "https://{}, and all other addresses", self.advertised)
            }
            address if address.is_loopback() => write!(formatter, "https://{}, for this machine only", self.bound),
            _ => write!(formatter, "https://{}", self.bound),
        }
    }
}

//! A container's variables.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use setpoint_api::core::v1::{ConfigMap, Container, EnvVarSource, Pod, Secret, Service};
use setpoint_api::ip::parse_ip;

use super::Error;
use super::expand::expand;
use crate::agent::volumes::{Downward, Found, Source};

/// The most that a container's variables, command and arguments hold together. Linux itself starts less.
const MOST_BYTES: usize = 8 << 20;

/// What variables are made from.
pub(super) struct Material<'a> {
    pub(super) config_maps: &'a Found<ConfigMap>,
    pub(super) secrets: &'a Found<Secret>,
    pub(super) downward: Downward<'a>,
    /// The API server's own Service, and those in the pod's namespace.
    pub(super) services: &'a [Arc<Service>],
}

#[derive(Default)]
pub(super) struct Environment {
    variables: BTreeMap<String, String>,
    bytes: usize,
}

/// The names of the ConfigMaps and of the Secrets that a container's variables come from.
pub(super) fn sources(container: &Container) -> (Vec<&str>, Vec<&str>) {
    let (mut config_maps, mut secrets) = (Vec::new(), Vec::new());
    for whole in &container.env_from {
        config_maps.extend(whole.config_map_ref.iter().map(|it| it.local_object_reference.name.as_str()));
        secrets.extend(whole.secret_ref.iter().map(|it| it.local_object_reference.name.as_str()));
    }
    for one in container.env.iter().filter_map(|variable| variable.value_from.as_ref()) {
        config_maps.extend(one.config_map_key_ref.iter().map(|it| it.local_object_reference.name.as_str()));
        secrets.extend(one.secret_key_ref.iter().map(|it| it.local_object_reference.name.as_str()));
    }
    (config_maps, secrets)
}

impl Environment {
    /// Services come first, then `envFrom`, then `env`. A later variable wins, and may refer to earlier ones.
    pub(super) fn of(container: &Container, material: &Material) -> Result<Self, Error> {
        let mut environment = Self::default();
        for service in material.services.iter().filter(|service| is_linked(service, material.downward.pod)) {
            links(service).into_iter().try_for_each(|(name, value)| environment.set(name, value))?;
        }
        for whole in &container.env_from {
            if let Some(it) = &whole.config_map_ref {
                environment
                    .set_all(&whole.prefix, material.config_maps.get(&it.local_object_reference.name, it.optional)?)?;
            } else if let Some(it) = &whole.secret_ref {
                environment
                    .set_all(&whole.prefix, material.secrets.get(&it.local_object_reference.name, it.optional)?)?;
            }
        }
        for variable in &container.env {
            let value = match variable.value_from.as_deref().filter(|_| variable.value.is_empty()) {
                Some(source) => value_from(source, container, material)?,
                None => Some(environment.expand(&format!("the variable {}", variable.name), &variable.value)?),
            };
            value.into_iter().try_for_each(|value| environment.set(variable.name.clone(), value))?;
        }
        Ok(environment)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// Expands a command or its arguments.
    pub(super) fn words(&mut self, what: &str, words: &[String]) -> Result<Vec<String>, Error> {
        let each = |word: &String| {
            let word = self.expand(what, word)?;
            self.admit(what, &word).map(|()| word)
        };
        words.iter().map(each).collect()
    }

    pub(super) fn into_list(self) -> Vec<(String, String)> {
        self.variables.into_iter().collect()
    }

    fn expand(&self, what: &str, text: &str) -> Result<String, Error> {
        expand(text, |name| self.get(name)).map_err(|error| Error::Invalid(format!("{what} {error}")))
    }

    fn set_all<K: Source>(&mut self, prefix: &str, object: Option<&K>) -> Result<(), Error> {
        let Some(object) = object else { return Ok(()) };
        object.variables().try_for_each(|(key, value)| self.set(format!("{prefix}{key}"), text(object, key, value)?))
    }

    fn set(&mut self, name: String, value: String) -> Result<(), Error> {
        self.bytes += name.len();
        self.admit(&format!("the variable {name}"), &value)?;
        self.variables.insert(name, value);
        Ok(())
    }

    fn admit(&mut self, what: &str, text: &str) -> Result<(), Error> {
        self.bytes += text.len();
        if text.contains('\0') {
            Err(Error::Invalid(format!("{what} has a NUL byte, which no program can be given")))
        } else if self.bytes > MOST_BYTES {
            Err(Error::Invalid(format!("the variables and the command have more than {} MiB", MOST_BYTES >> 20)))
        } else {
            Ok(())
        }
    }
}

/// `None` for what is optional and absent.
fn value_from(source: &EnvVarSource, container: &Container, material: &Material) -> Result<Option<String>, Error> {
    if let Some(field) = &source.field_ref {
        material.downward.field(&field.field_path).map(Some)
    } else if let Some(resource) = &source.resource_field_ref {
        material.downward.resource(resource, Some(container)).map(Some)
    } else if let Some(it) = &source.config_map_key_ref {
        entry(material.config_maps, &it.local_object_reference.name, &it.key, it.optional)
    } else if let Some(it) = &source.secret_key_ref {
        entry(material.secrets, &it.local_object_reference.name, &it.key, it.optional)
    } else if source.file_key_ref.is_some() {
        Err(Error::Unsupported("fileKeyRef".into()))
    } else {
        Ok(Some(String::new()))
    }
}

fn entry<K: Source>(found: &Found<K>, name: &str, key: &str, optional: Option<bool>) -> Result<Option<String>, Error> {
    let Some(object) = found.get(name, optional)? else { return Ok(None) };
    match object.variables().find(|(its_key, _)| *its_key == key) {
        Some((_, value)) => text(object, key, value).map(Some),
        None if optional == Some(true) => Ok(None),
        None => Err(Error::MissingKey { kind: K::NOUN, name: name.into(), key: key.into() }),
    }
}

fn text<K: Source>(object: &K, key: &str, value: &[u8]) -> Result<String, Error> {
    String::from_utf8(value.to_vec()).map_err(|_| {
        let (kind, name) = (K::NOUN, &object.metadata().name);
        Error::Invalid(format!("the key {key:?} of {kind} {name:?} is not UTF-8 text; mount it as a file instead"))
    })
}

fn is_linked(service: &Service, pod: &Pod) -> bool {
    (service.metadata.namespace == "default" && service.metadata.name == "kubernetes")
        || (service.metadata.namespace == pod.metadata.namespace && pod.spec.enable_service_links != Some(false))
}

/// The variables for one Service: Kubernetes' own, and those of Docker's links.
fn links(service: &Service) -> Vec<(String, String)> {
    let Some(address) = parse_ip(&service.spec.cluster_ip) else { return Vec::new() };
    let shout = |name: &str| name.to_ascii_uppercase().replace('-', "_");
    let (prefix, mut links) = (shout(&service.metadata.name), Vec::new());
    let mut add = |suffix: &str, value: &dyn ToString| links.push((format!("{prefix}_{suffix}"), value.to_string()));
    add("SERVICE_HOST", &address);
    for (index, port) in service.spec.ports.iter().enumerate() {
        let Ok(number) = u16::try_from(port.port) else { continue };
        let protocol = port.protocol.to_ascii_lowercase();
        let url = format!("{protocol}://{}", SocketAddr::new(address, number));
        if index == 0 {
            add("SERVICE_PORT", &number);
            add("PORT", &url);
        }
        if !port.name.is_empty() {
            add(&format!("SERVICE_PORT_{}", shout(&port.name)), &number);
        }
        let link = format!("PORT_{number}_{}", port.protocol);
        add(&link, &url);
        add(&format!("{link}_PROTO"), &protocol);
        add(&format!("{link}_PORT"), &number);
        add(&format!("{link}_ADDR"), &address);
    }
    links
}

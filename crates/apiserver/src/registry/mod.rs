//! What is served at which URL, and where its objects are kept. [`crate::definitions`] adds the custom kinds.

mod codec;
mod form;
mod loading;
mod place;
mod served;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub(crate) use codec::{JsonCodec, NO_UID, uid_in};
pub(crate) use form::Form;
pub(crate) use place::{Names, Place};
pub(crate) use served::{Served, Storage};
use setpoint_api::Kind;
use setpoint_api::table::{self, Resource};
use setpoint_kinds::BuiltIn;
use setpoint_store::{LoadError, Store};

use crate::Encryption;
use crate::special::{self, Answer};

/// Group, version, resource and subresource.
type Address<'a> = [&'a str; 4];

/// An address, as a key that a write looks up a dozen times.
#[derive(Clone, Copy, Eq)]
struct Key<'a>(Address<'a>);

impl PartialEq for Key<'_> {
    /// With AVX-512, `memcmp` takes hundreds of cycles for two empty strings, whose pointers lead nowhere.
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).all(|(ours, theirs)| ours.len() == theirs.len() && ours.bytes().eq(theirs.bytes()))
    }
}

impl Hash for Key<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [.., resource, subresource] = self.0;
        (resource, subresource.len()).hash(state);
    }
}

pub(crate) struct Registry {
    /// In discovery's order, with a resource before its subresources.
    places: Vec<Arc<Place>>,
    built_in: HashMap<Key<'static>, Handler>,
}

/// What answers at a URL.
#[derive(Clone)]
pub(crate) enum Handler {
    /// The generic paths.
    Stored(Arc<Served>),
    Special(Arc<Place>, Answer),
}

impl Registry {
    /// Blocks while every kind's objects load.
    pub(crate) fn load(store: &Store, encryption: &Encryption) -> Result<Self, LoadError> {
        let by_address = |endpoint: Arc<dyn BuiltIn>| {
            (address(endpoint.resource(), endpoint.subresource().map_or("", |part| part.name)), endpoint)
        };
        let endpoints: HashMap<_, _> = setpoint_kinds::catalog().into_iter().map(by_address).collect();
        let specials: HashMap<_, _> =
            special::catalog().into_iter().map(|(resource, part, answer)| (address(resource, part), answer)).collect();
        let mut registry = Self { places: Vec::new(), built_in: HashMap::new() };
        let storages = loading::load(endpoints.values(), store, encryption)?;
        for resource in table::resources() {
            let names = Arc::new(Names::of(resource));
            for part in std::iter::once(None).chain(resource.subresources.iter().map(Some)) {
                let place = Arc::new(Place::of(names.clone(), resource, part));
                let address = address(resource, place.subresource);
                let handler = if let Some(endpoint) = endpoints.get(&address) {
                    let storage = storages[loading::prefix_of(&**endpoint)].clone();
                    Handler::Stored(Arc::new(Served::new(place.clone(), endpoint.clone(), storage)))
                } else if let Some(answer) = specials.get(&address) {
                    Handler::Special(place.clone(), *answer)
                } else {
                    continue;
                };
                registry.built_in.insert(address, handler);
                registry.places.push(place);
            }
        }
        Ok(registry)
    }

    /// What is built in at a group, version, resource and subresource.
    pub(crate) fn find(&self, address: Address) -> Option<Handler> {
        let built_in: &HashMap<Key, _> = &self.built_in;
        built_in.get(&Key(address)).cloned()
    }

    /// The own endpoint of a kind that the server itself depends on.
    pub(crate) fn of<K: Kind>(&self) -> &Arc<Served> {
        self.part_of::<K>("")
    }

    /// The same, for one of the kind's subresources.
    pub(crate) fn part_of<K: Kind>(&self, subresource: &'static str) -> &Arc<Served> {
        match self.built_in.get(&address(K::RESOURCE, subresource)) {
            Some(Handler::Stored(served)) => served,
            _ => unreachable!("the catalog has the kinds that the server needs"),
        }
    }

    /// Whether a built-in resource is served, or with a name, that subresource of it.
    pub(crate) fn serves(&self, resource: &'static Resource, subresource: &'static str) -> bool {
        self.built_in.contains_key(&address(resource, subresource))
    }

    /// All that is built in, in discovery's order.
    pub(crate) fn places(&self) -> Vec<Arc<Place>> {
        self.places.clone()
    }
}

impl Handler {
    pub(crate) fn place(&self) -> &Arc<Place> {
        match self {
            Self::Stored(served) => &served.place,
            Self::Special(place, _) => place,
        }
    }
}

fn address(resource: &Resource, subresource: &'static str) -> Key<'static> {
    Key([resource.group, resource.version, resource.plural, subresource])
}

//! Follows owners, selectors and references from an object down to what holds it back.

mod answer;
mod cause;
mod fetch;
mod finding;
mod followed;
mod live;
mod rules;
#[cfg(test)]
mod tests;
mod world;

pub use answer::Answer;
pub(crate) use cause::{Cause, Outlook};
pub(crate) use finding::{Finding, Name};
pub use followed::Followed;
pub use live::{Inquirer, Mirror};
use setpoint_api::Time;
use setpoint_api::core::v1::Namespace;
use setpoint_reconcile::{Client, Discovered, Discovery, Key};

use self::world::{Found, World};
use crate::Error;

/// What is asked about.
#[derive(Clone, Debug)]
pub enum Question {
    /// One object.
    One(Discovered, Key),
    /// Everything in a namespace. With the empty one, everything in the cluster.
    All(String),
}

/// Reads what it needs with `client`'s rights, and writes nothing.
pub async fn ask(client: &Client, discovery: &Discovery, question: &Question) -> Result<Answer, Error> {
    let mut world = World::new(discovery, question, Time::now());
    loop {
        let outcome = answer(&world, question);
        match world.next_round() {
            wants if wants.is_empty() => return outcome,
            wants => fetch::all(client, wants).await?.into_iter().for_each(|(want, reply)| world.learn(want, reply)),
        }
    }
}

/// It is final only if `world` has been asked for nothing that it lacks.
fn answer(world: &World, question: &Question) -> Result<Answer, Error> {
    let (subject, findings) = match question {
        Question::One(kind, key) => {
            let name = Name::new(&kind.kind, key).to_string();
            match world.get_any(kind, key) {
                Found::Is(object) => match rules::explain(world, object) {
                    // Its status says nothing, so only its pods could tell.
                    none if none.is_empty() && kind.kind == "Service" && world.unseen().contains(&"pods".into()) => {
                        return Err(Error::Unreadable(format!("the pods of {name}"), world.first_refusal()));
                    }
                    findings => (Some(name), findings),
                },
                Found::Missing if key.namespace().is_empty() => return Err(Error::NotFound(name)),
                Found::Missing => return Err(Error::NotFound(format!("{name} in the namespace {}", key.namespace()))),
                Found::Unknown => return Err(Error::Unreadable(name, world.first_refusal())),
            }
        }
        Question::All(namespace) if world.lacks::<Namespace>("", namespace) => {
            return Err(Error::NotFound(format!("namespace/{namespace}")));
        }
        Question::All(namespace) => match rules::survey(world, namespace) {
            Some(findings) => (None, findings),
            None => return Err(Error::Unreadable("anything there".into(), world.first_refusal())),
        },
    };
    let home = match question {
        Question::One(_, key) => key.namespace(),
        Question::All(namespace) => namespace,
    };
    Ok(Answer::new(subject, findings, world.unseen(), home, world.now))
}

//! The built-in admission plugins that shape objects.

mod tolerations;

use setpoint_api::Object;
use setpoint_api::core::v1::Pod;

/// Changes what a client has sent, after its defaults and before its kind's rules.
pub fn mutate(sent: &mut dyn Object, _old: Option<&dyn Object>) {
    if let Some(pod) = sent.downcast_mut::<Pod>() {
        tolerations::add_defaults(pod);
    }
}

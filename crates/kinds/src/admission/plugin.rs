//! The names of Kubernetes' admission plugins, and their order.

macro_rules! plugins {
    ($($name:ident: $standing:ident,)*) => {
        /// One of Kubernetes' admission plugins.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Plugin {
            $($name,)*
        }

        impl Plugin {
            /// In Kubernetes' order, which shows in the order of what they add and in which refusal wins.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// As flags and files spell it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// Whether it runs, or can.
            pub fn standing(self) -> Standing {
                match self {
                    $(Self::$name => Standing::$standing,)*
                }
            }
        }
    };
}

/// Whether a plugin runs, or can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is part of the write path, and cannot be turned off.
    Always,
    /// It runs unless it is turned off.
    On,
    /// It runs if it is turned on.
    Off,
    /// Turning it on changes nothing in Kubernetes either, unless with a feature gate.
    Idle,
    /// It cannot be turned on.
    Unbuilt,
}

plugins! {
    AlwaysAdmit: Idle,
    NamespaceAutoProvision: Unbuilt,
    NamespaceLifecycle: Always,
    NamespaceExists: Idle,
    LimitPodHardAntiAffinityTopology: Off,
    LimitRanger: On,
    ServiceAccount: On,
    NodeRestriction: On,
    TaintNodesByCondition: On,
    AlwaysPullImages: Off,
    ImagePolicyWebhook: Unbuilt,
    PodSecurity: On,
    PodNodeSelector: Unbuilt,
    Priority: On,
    DefaultTolerationSeconds: On,
    PodTolerationRestriction: Unbuilt,
    EventRateLimit: Unbuilt,
    ExtendedResourceToleration: Off,
    DefaultStorageClass: On,
    StorageObjectInUseProtection: On,
    OwnerReferencesPermissionEnforcement: Off,
    PersistentVolumeClaimResize: On,
    RuntimeClass: On,
    CertificateApproval: On,
    CertificateSigning: On,
    ClusterTrustBundleAttest: Idle,
    CertificateSubjectRestriction: On,
    DefaultIngressClass: On,
    DenyServiceExternalIPs: Off,
    PodTopologyLabels: Idle,
    MutatingAdmissionPolicy: Idle,
    MutatingAdmissionWebhook: On,
    ValidatingAdmissionPolicy: On,
    ValidatingAdmissionWebhook: On,
    ResourceQuota: On,
    AlwaysDeny: Off,
}

impl Plugin {
    /// The plugin of that name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|plugin| plugin.name() == name)
    }
}

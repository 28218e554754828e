//! The list of what is served.

use std::sync::Arc;

use setpoint_api::admissionregistration::v1 as admission;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::apiregistration::v1::APIService;
use setpoint_api::apps::v1 as apps;
use setpoint_api::autoscaling::v2::HorizontalPodAutoscaler;
use setpoint_api::batch::v1 as batch;
use setpoint_api::certificates::v1::CertificateSigningRequest;
use setpoint_api::coordination::v1 as coordination;
use setpoint_api::core::v1 as core;
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::flowcontrol::v1 as flowcontrol;
use setpoint_api::networking::v1 as networking;
use setpoint_api::node::v1::RuntimeClass;
use setpoint_api::policy::v1 as policy;
use setpoint_api::rbac::v1 as rbac;
use setpoint_api::resource::v1 as resource;
use setpoint_api::scheduling::v1::PriorityClass;
use setpoint_api::storage::v1 as storage;

use crate::autoscaling::AsV1;
use crate::certificates::Approval;
use crate::core::namespace::Finalize;
use crate::core::pod::{Bindings, EphemeralContainers, PodBinding, Resize};
use crate::endpoint::{BuiltIn, erase};
use crate::events::EventView;
use crate::facets::{ScaleOf, StatusOf, Whole};

/// Every endpoint that has rules, in any order.
pub fn catalog() -> Vec<Arc<dyn BuiltIn>> {
    vec![
        // The core group.
        erase::<Whole<core::ConfigMap>>(),
        erase::<Whole<core::Event>>(),
        erase::<Whole<core::Namespace>>(),
        erase::<Finalize>(),
        erase::<StatusOf<core::Namespace>>(),
        erase::<Whole<core::Node>>(),
        erase::<StatusOf<core::Node>>(),
        erase::<Whole<core::Secret>>(),
        erase::<Whole<core::ServiceAccount>>(),
        erase::<Whole<core::Service>>(),
        erase::<StatusOf<core::Service>>(),
        // Groups of one kind.
        erase::<Whole<coordination::Lease>>(),
        erase::<EventView>(),
        erase::<Whole<core::Pod>>(),
        erase::<PodBinding>(),
        erase::<EphemeralContainers>(),
        erase::<Resize>(),
        erase::<StatusOf<core::Pod>>(),
        erase::<Bindings>(),
        // Workloads.
        erase::<Whole<apps::Deployment>>(),
        erase::<ScaleOf<apps::Deployment>>(),
        erase::<StatusOf<apps::Deployment>>(),
        erase::<Whole<apps::ReplicaSet>>(),
        erase::<ScaleOf<apps::ReplicaSet>>(),
        erase::<StatusOf<apps::ReplicaSet>>(),
        // Networking.
        erase::<Whole<core::Endpoints>>(),
        erase::<Whole<EndpointSlice>>(),
        erase::<Whole<networking::IngressClass>>(),
        erase::<Whole<networking::Ingress>>(),
        erase::<StatusOf<networking::Ingress>>(),
        erase::<Whole<networking::IPAddress>>(),
        erase::<Whole<networking::NetworkPolicy>>(),
        erase::<Whole<networking::ServiceCIDR>>(),
        erase::<StatusOf<networking::ServiceCIDR>>(),
        // Sharing out the cluster.
        erase::<Whole<core::LimitRange>>(),
        erase::<Whole<core::ResourceQuota>>(),
        erase::<StatusOf<core::ResourceQuota>>(),
        erase::<Whole<PriorityClass>>(),
        erase::<Whole<RuntimeClass>>(),
        erase::<Whole<flowcontrol::FlowSchema>>(),
        erase::<StatusOf<flowcontrol::FlowSchema>>(),
        erase::<Whole<flowcontrol::PriorityLevelConfiguration>>(),
        erase::<StatusOf<flowcontrol::PriorityLevelConfiguration>>(),
        erase::<Whole<apps::ControllerRevision>>(),
        erase::<Whole<apps::DaemonSet>>(),
        erase::<StatusOf<apps::DaemonSet>>(),
        erase::<Whole<apps::StatefulSet>>(),
        erase::<ScaleOf<apps::StatefulSet>>(),
        erase::<StatusOf<apps::StatefulSet>>(),
        erase::<Whole<core::PodTemplate>>(),
        erase::<Whole<core::ReplicationController>>(),
        erase::<ScaleOf<core::ReplicationController>>(),
        erase::<StatusOf<core::ReplicationController>>(),
        erase::<Whole<batch::CronJob>>(),
        erase::<StatusOf<batch::CronJob>>(),
        erase::<Whole<batch::Job>>(),
        erase::<StatusOf<batch::Job>>(),
        erase::<Whole<HorizontalPodAutoscaler>>(),
        erase::<StatusOf<HorizontalPodAutoscaler>>(),
        erase::<AsV1<Whole<HorizontalPodAutoscaler>>>(),
        erase::<AsV1<StatusOf<HorizontalPodAutoscaler>>>(),
        erase::<Whole<policy::PodDisruptionBudget>>(),
        erase::<StatusOf<policy::PodDisruptionBudget>>(),
        // Storage.
        erase::<Whole<core::PersistentVolumeClaim>>(),
        erase::<StatusOf<core::PersistentVolumeClaim>>(),
        erase::<Whole<core::PersistentVolume>>(),
        erase::<StatusOf<core::PersistentVolume>>(),
        erase::<Whole<storage::CSIDriver>>(),
        erase::<Whole<storage::CSINode>>(),
        erase::<Whole<storage::CSIStorageCapacity>>(),
        erase::<Whole<storage::StorageClass>>(),
        erase::<Whole<storage::VolumeAttachment>>(),
        erase::<StatusOf<storage::VolumeAttachment>>(),
        erase::<Whole<storage::VolumeAttributesClass>>(),
        // Devices.
        erase::<Whole<resource::DeviceClass>>(),
        erase::<Whole<resource::ResourceClaim>>(),
        erase::<StatusOf<resource::ResourceClaim>>(),
        erase::<Whole<resource::ResourceClaimTemplate>>(),
        erase::<Whole<resource::ResourceSlice>>(),
        // Extensions.
        erase::<Whole<admission::MutatingWebhookConfiguration>>(),
        erase::<Whole<admission::ValidatingWebhookConfiguration>>(),
        erase::<Whole<admission::ValidatingAdmissionPolicy>>(),
        erase::<StatusOf<admission::ValidatingAdmissionPolicy>>(),
        erase::<Whole<admission::ValidatingAdmissionPolicyBinding>>(),
        erase::<Whole<APIService>>(),
        erase::<StatusOf<APIService>>(),
        erase::<Whole<CustomResourceDefinition>>(),
        erase::<StatusOf<CustomResourceDefinition>>(),
        // Access control.
        erase::<Whole<CertificateSigningRequest>>(),
        erase::<StatusOf<CertificateSigningRequest>>(),
        erase::<Approval>(),
        erase::<Whole<rbac::ClusterRoleBinding>>(),
        erase::<Whole<rbac::ClusterRole>>(),
        erase::<Whole<rbac::RoleBinding>>(),
        erase::<Whole<rbac::Role>>(),
    ]
}

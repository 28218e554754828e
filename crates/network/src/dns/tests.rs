use std::net::IpAddr;
use std::sync::Arc;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RecordType};
use serde_json::{Value, json};
use setpoint_api::core::v1::Service;
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_reconcile::Key;

use super::answer::{Exchange, Unanswerable, edns, encode};
use super::directory::{Directory, service_of};
use super::upstream::servers_in;
use super::zone::{Zone, absolute};
use crate::DNS_ADDRESS;

/// Each line is a type, a name and the reply. `@` stands for `shop.svc.cluster.local`.
const TRANSCRIPT: &str = "
A     web.@                              10.96.0.5
AAAA  WEB.Shop.SVC.cluster.LOCAL         fd96::5
MX    web.@                              SOA
A     10-0-0-9.web.@                     10.0.0.9
SRV   _http._tcp.web.@                   0 100 80 web.@. + 10.96.0.5, fd96::5
SRV   web.@                              0 50 53 web.@., 0 50 80 web.@. + 10.96.0.5, fd96::5
SRV   _http._udp.web.@                   NXDomain SOA
A     _http._tcp.web.@                   SOA
SRV   _tcp.web.@                         SOA
SRV   _sctp.web.@                        NXDomain SOA
A     a.b.c.web.@                        NXDomain SOA
PTR   5.0.96.10.in-addr.arpa             web.@.
PTR   5.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.6.9.d.f.ip6.arpa  web.@.
PTR   9.0.0.10.in-addr.arpa              10-0-0-9.web.@.
PTR   3.0.0.10.in-addr.arpa              ask 3.0.0.10.in-addr.arpa.
A     db.@                               10.0.0.1, 10.0.0.2
AAAA  db.@                               fd00::1
A     db-0.db.@                          10.0.0.1
A     10-0-0-2.db.@                      10.0.0.2
AAAA  10-0-0-2.db.@                      SOA
A     unready.db.@                       NXDomain SOA
SRV   _sql._tcp.db.@                     0 50 5432 10-0-0-2.db.@., 0 50 5432 db-0.db.@. + 10.0.0.2, 10.0.0.1, fd00::1
PTR   1.0.0.10.in-addr.arpa              db-0.db.@.
A     empty.@                            NXDomain SOA
A     alias.@                            web.@., 10.96.0.5
CNAME alias.@                            web.@.
A     dangling.@                         gone.@. NXDomain SOA
A     circle.@                           ServFail
A     away.@                             example.com. ask example.com.
A     literal.@                          192.0.2.7
A     below.alias.@                      NXDomain SOA
A     1-2-3-4.shop.pod.cluster.local     1.2.3.4
AAAA  fd00--7.shop.pod.cluster.local     fd00::7
A     1-2-3.shop.pod.cluster.local       NXDomain SOA
A     @                                  SOA
A     com.svc.cluster.local              NXDomain SOA
A     svc.cluster.local                  SOA
A     example.com.cluster.local          NXDomain SOA
TXT   dns-version.cluster.local          1.1.0
NS    cluster.local                      ns.dns.cluster.local.
A     ns.dns.cluster.local               169.254.20.10
A     kube-dns.kube-system.svc.cluster.local  169.254.20.10
A     notcluster.local                   ask notcluster.local.
";

#[derive(Default)]
struct Shop {
    services: Vec<Arc<Service>>,
    slices: Vec<Arc<EndpointSlice>>,
}

impl Directory for Shop {
    fn service(&self, namespace: &str, name: &str) -> Option<Arc<Service>> {
        self.services.iter().find(|it| Key::of(&***it) == Key::new(namespace, name)).cloned()
    }

    fn has_services_in(&self, namespace: &str) -> bool {
        namespace == "shop"
    }

    fn slices_of(&self, service: &Service) -> Vec<Arc<EndpointSlice>> {
        self.slices.iter().filter(|slice| service_of(slice) == Some(Key::of(service))).cloned().collect()
    }

    fn services_at(&self, _: IpAddr) -> Vec<Arc<Service>> {
        self.services.clone()
    }
}

impl Shop {
    fn new() -> Self {
        let mut shop = Self::default();
        let ports =
            json!([{"name": "http", "protocol": "TCP", "port": 80}, {"name": "dns", "protocol": "UDP", "port": 53}]);
        shop.add("web", json!({"clusterIPs": ["10.96.0.5", "fd96::5"], "ports": ports}));
        shop.slice("web", json!([{"addresses": ["10.0.0.9"]}]));
        for name in ["db", "empty", "wide"] {
            shop.add(name, json!({"clusterIP": "None", "clusterIPs": ["None"]}));
        }
        let unready = json!({"addresses": ["10.0.0.3"], "hostname": "unready", "conditions": {"ready": false}});
        shop.slice(
            "db",
            json!([{"addresses": ["10.0.0.1"], "hostname": "db-0"}, {"addresses": ["10.0.0.2"]}, unready]),
        );
        shop.slice("db", json!([{"addresses": ["10.0.0.2"]}]));
        shop.slice("db", json!([{"addresses": ["fd00::1"], "hostname": "db-0"}]));
        shop.slice("wide", (0..100).map(|number| json!({"addresses": [format!("10.0.1.{number}")]})).collect());
        let aliases = [("alias", "web.@"), ("dangling", "gone.@."), ("circle", "circle.@")];
        for (name, target) in aliases.into_iter().chain([("away", "example.com"), ("literal", "192.0.2.7")]) {
            shop.add(name, json!({"type": "ExternalName", "externalName": expand(target)}));
        }
        shop
    }

    fn add(&mut self, name: &str, spec: Value) {
        let service = json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec});
        self.services.push(Arc::new(setpoint_api::json::from_slice(service.to_string().as_bytes()).unwrap()));
    }

    fn slice(&mut self, service: &str, endpoints: Value) {
        let metadata = json!({"namespace": "shop", "labels": {"kubernetes.io/service-name": service}});
        let slice = json!({"metadata": metadata, "endpoints": endpoints, "ports": [{"name": "sql", "port": 5432}]});
        self.slices.push(Arc::new(setpoint_api::json::from_slice(slice.to_string().as_bytes()).unwrap()));
    }

    /// The reply over UDP, and what is left to ask others.
    fn reply(&self, query: &[u8]) -> Option<(Vec<u8>, String)> {
        match Exchange::begin(query) {
            Err(Unanswerable::Ignored) => None,
            Err(Unanswerable::Refused(reply)) => Some((encode(*reply, 512)?, String::new())),
            Ok(mut exchange) => {
                let left = exchange.consult(&Zone::new(absolute("cluster.local")?, DNS_ADDRESS.into()), self);
                Some((
                    encode(exchange.reply, exchange.room)?,
                    left.map_or(String::new(), |name| format!(" ask {name}")),
                ))
            }
        }
    }

    fn message(&self, query: &Message) -> Message {
        Message::from_vec(&self.reply(&query.to_vec().unwrap()).unwrap().0).unwrap()
    }
}

fn expand(text: &str) -> String {
    text.replace('@', "shop.svc.cluster.local")
}

pub(crate) fn query(name: &str, type_: RecordType) -> Message {
    let mut query = Message::new(0, MessageType::Query, OpCode::Query);
    query.add_query(Query::query(absolute(&expand(name)).unwrap(), type_));
    query
}

/// A reply's answers, its code unless all is well, the types of its authorities, and its additional records.
pub(crate) fn tell(reply: &[u8]) -> String {
    let reply = Message::from_vec(reply).unwrap();
    let list =
        |records: &[hickory_proto::rr::Record]| Vec::from_iter(records.iter().map(|it| it.data.to_string())).join(", ");
    let mut words = vec![list(&reply.answers)];
    words.extend((reply.response_code != ResponseCode::NoError).then(|| format!("{:?}", reply.response_code)));
    words.extend(reply.authorities.iter().map(|record| record.record_type().to_string()));
    words.extend((!reply.additionals.is_empty()).then(|| format!("+ {}", list(&reply.additionals))));
    words.join(" ").trim().into()
}

#[test]
fn the_zone_answers_as_in_the_transcript() {
    let shop = Shop::new();
    for line in TRANSCRIPT.trim().lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let (reply, left) = shop.reply(&query(words[1], words[0].parse().unwrap()).to_vec().unwrap()).unwrap();
        assert_eq!((tell(&reply) + &left).trim(), expand(&words[2..].join(" ")), "{line}");
    }
}

#[test]
fn a_reply_keeps_the_questions_case_and_starts_at_varying_addresses() {
    let mut query = query("Db.@", RecordType::A);
    query.metadata.id = 1;
    let reply = Shop::new().message(&query);
    assert!(reply.authoritative && reply.recursion_available && reply.id == 1);
    assert_eq!(reply.answers[0].to_string(), expand("Db.@. 5 IN A 10.0.0.2"));
}

#[test]
fn a_long_reply_is_cut_to_what_the_client_takes_and_hints_go_first() {
    let shop = Shop::new();
    let mut addresses = query("wide.@", RecordType::A);
    let (bytes, _) = shop.reply(&addresses.to_vec().unwrap()).unwrap();
    let cut = Message::from_vec(&bytes).unwrap();
    assert!(cut.truncation && cut.answers.len() > 20 && bytes.len() <= 512);
    assert_eq!(cut.to_vec().unwrap().len(), bytes.len());

    let whole = shop.message(addresses.set_edns(edns(u16::MAX, false)));
    assert_eq!((whole.truncation, whole.answers.len(), whole.edns.is_some()), (false, 100, true));

    let mut exchange = Exchange::begin(&query("wide.@", RecordType::SRV).to_vec().unwrap()).ok().unwrap();
    exchange.consult(&Zone::new(absolute("cluster.local").unwrap(), DNS_ADDRESS.into()), &shop);
    let room = exchange.reply.to_vec().unwrap().len() as u16 - 1;
    let bare = Message::from_vec(&encode(exchange.reply, room).unwrap()).unwrap();
    assert_eq!((bare.truncation, bare.answers.len(), bare.additionals.len()), (false, 100, 0));
}

#[test]
fn what_is_no_plain_question_gets_the_code_for_it() {
    let shop = Shop::new();
    let code = |change: fn(&mut Message)| {
        let mut query = query("web.@", RecordType::A);
        change(&mut query);
        u16::from(shop.message(&query).response_code)
    };
    assert_eq!(code(|it| it.queries.clear()), 1);
    assert_eq!(code(|it| it.metadata.op_code = OpCode::Update), 4);
    assert_eq!(code(|it| it.queries[0].query_type = RecordType::AXFR), 5);
    assert_eq!(code(|it| it.queries[0].query_class = DNSClass::CH), 5);
    assert_eq!(code(|it| it.edns = Some(edns(512, false).set_version(1).clone())), 16);
    assert_eq!(shop.reply(&query("web.@", RecordType::A).into_response().to_vec().unwrap()), None);
}

#[test]
fn a_damaged_query_gets_a_sound_reply_or_none() {
    let (shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(53));
    let lines = Vec::from_iter(TRANSCRIPT.trim().lines().map(|line| Vec::from_iter(line.split_whitespace())));
    for _ in 0..5000 {
        let words = &lines[random.usize(..lines.len())];
        let mut bytes = query(words[1], words[0].parse().unwrap()).set_edns(edns(700, true)).to_vec().unwrap();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
        }
        bytes.truncate(random.usize(..bytes.len() * 8));
        if let Some((reply, _)) = shop.reply(&bytes) {
            assert_eq!(reply[..2], bytes[..2]);
            assert_eq!(Message::from_vec(&reply).unwrap().message_type, MessageType::Response);
        }
    }
}

#[test]
fn servers_are_read_as_the_c_library_reads_them_but_never_our_own() {
    let text = "\u{feff}nameserver 192.0.2.1 # first\r\n;nameserver 192.0.2.2\nsearch a\nnameserver\nnameserver x\n\
                nameserver 169.254.20.10\n\tnameserver fe80::1%lo\nnameserver ::1\nnameserver 192.0.2.4";
    let servers = servers_in(text, (DNS_ADDRESS, 53).into());
    assert_eq!(format!("{servers:?}"), "[192.0.2.1:53, [fe80::1%1]:53, [::1]:53]");
}

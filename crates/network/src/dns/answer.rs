//! From a query's bytes to its reply's, with no I/O.

use hickory_proto::op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{DNSClass, Name, RData, RecordType};
use hickory_proto::serialize::binary::{BinDecodable, BinEncodable, BinEncoder};

use super::directory::Directory;
use super::zone::{Found, Zone, record};

/// The largest query that is read, and the largest reply that is sent over UDP.
pub(super) const MOST_BYTES: u16 = 4096;
/// How many ExternalName Services may lead one to another.
const MOST_ALIASES: usize = 8;

/// A question, and the reply so far.
pub(super) struct Exchange {
    pub(super) question: Query,
    pub(super) reply: Message,
    /// The largest datagram that the client takes.
    pub(super) room: u16,
}

/// Why there is no question to answer.
pub(super) enum Unanswerable {
    /// Replying to a reply, or to noise, could set two servers talking for ever.
    Ignored,
    Refused(Box<Message>),
}

impl Exchange {
    pub(super) fn begin(bytes: &[u8]) -> Result<Self, Unanswerable> {
        let header = Header::from_bytes(bytes).ok().filter(|header| header.message_type == MessageType::Query);
        let header = header.ok_or(Unanswerable::Ignored)?;
        let mut reply = Message::response(header.id, header.op_code);
        reply.metadata = Metadata::response_from_request(&header.metadata);
        reply.metadata.recursion_available = true;
        let refuse = |mut reply: Message, code| {
            reply.metadata.response_code = code;
            Err(Unanswerable::Refused(Box::new(reply)))
        };
        if header.op_code != OpCode::Query {
            return refuse(reply, ResponseCode::NotImp);
        }
        let request = (header.counts.queries == 1).then(|| Message::from_vec(bytes).ok()).flatten();
        let Some((question, request)) = request.and_then(|mut request| Some((request.queries.pop()?, request))) else {
            return refuse(reply, ResponseCode::FormErr);
        };
        reply.add_query(question.clone());
        if let Some(theirs) = &request.edns {
            reply.set_edns(edns(MOST_BYTES, theirs.flags().dnssec_ok));
            if theirs.version() != 0 {
                return refuse(reply, ResponseCode::BADVERS);
            }
        }
        if question.query_class != DNSClass::IN || matches!(question.query_type, RecordType::AXFR | RecordType::IXFR) {
            return refuse(reply, ResponseCode::Refused);
        }
        Ok(Self { question, reply, room: request.max_payload().clamp(512, MOST_BYTES) })
    }

    /// Answers from the zone as far as it can. Returns the name that other servers must be asked about, if any.
    pub(super) fn consult(&mut self, zone: &Zone, directory: &impl Directory) -> Option<Name> {
        let (mut name, type_) = (self.question.name.clone(), self.question.query_type);
        for _ in 0..=MOST_ALIASES {
            let found = zone.find(directory, &name, type_);
            self.reply.metadata.authoritative |= found != Found::Elsewhere;
            match found {
                Found::Elsewhere => return Some(name),
                Found::Nothing => {
                    self.reply.metadata.response_code = ResponseCode::NXDomain;
                    self.reply.authorities.extend(zone.authority(&name));
                }
                Found::Alias(target) => {
                    self.reply.add_answer(record(name, RData::CNAME(CNAME(target.clone()))));
                    name = target;
                    if !matches!(type_, RecordType::CNAME | RecordType::ANY) {
                        continue;
                    }
                }
                Found::Records(mut records) => {
                    // Most clients take the first address, so each gets another. Their IDs are random.
                    match usize::from(self.reply.id).checked_rem(records.answers.len()) {
                        Some(first) => records.answers.rotate_left(first),
                        None => self.reply.authorities.extend(zone.authority(&name)),
                    }
                    self.reply.add_answers(records.answers.into_iter().map(|data| record(name.clone(), data)));
                    self.reply.additionals = records.additionals;
                }
            }
            return None;
        }
        self.reply.answers.clear();
        self.fail(ResponseCode::ServFail);
        None
    }

    /// Adds what another server said. If none did, an alias is still worth having, as it is in CoreDNS.
    pub(super) fn complete(&mut self, outside: Option<Message>) {
        let Some(outside) = outside else {
            if self.reply.answers.is_empty() {
                self.fail(ResponseCode::ServFail);
            }
            return;
        };
        self.reply.metadata.response_code = outside.response_code;
        self.reply.metadata.authentic_data =
            outside.authentic_data && self.reply.answers.is_empty() && self.dnssec_ok();
        self.reply.answers.extend(outside.answers);
        (self.reply.authorities, self.reply.additionals) = (outside.authorities, outside.additionals);
    }

    pub(super) fn fail(&mut self, code: ResponseCode) {
        self.reply.metadata.response_code = code;
    }

    pub(super) fn dnssec_ok(&self) -> bool {
        self.reply.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok)
    }
}

pub(super) fn edns(room: u16, dnssec_ok: bool) -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(room).set_dnssec_ok(dnssec_ok);
    edns
}

/// Encodes as much of `reply` as fits in `room` bytes. It is marked as truncated only if more than hints are left out.
pub(super) fn encode(mut reply: Message, room: u16) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(512);
    let mut encoder = BinEncoder::new(&mut bytes);
    encoder.set_max_size(room);
    reply.emit(&mut encoder).ok()?;
    // The start of a record that did not fit may lie beyond this.
    let length = encoder.offset();
    bytes.truncate(length);
    if !reply.additionals.is_empty() && Header::from_bytes(&bytes).ok()?.truncation {
        reply.additionals.clear();
        return encode(reply, room);
    }
    Some(bytes)
}

use std::time::Duration;

use futures_util::{FutureExt, stream};
use http::Request;
use http_body_util::BodyExt;
use setpoint_api::core::v1::Namespace;
use setpoint_store::{Options, Store};
use tokio::time::sleep;

use super::super::account::Accounts;
use super::sweeper::SHORT_PATIENCE;
use super::*;
use crate::User;

const PATIENCE: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_secs(1);

struct Server {
    deliveries: Arc<Deliveries>,
    accounts: Accounts,
}

/// A client that takes pieces as HTTP does, and reads them only when told to.
struct Client {
    body: Metered,
    held: Vec<Frame<Piece>>,
    /// Another request on its connection.
    _other: Option<Busy>,
}

impl Server {
    fn start() -> Self {
        let deliveries = Deliveries::new(PATIENCE);
        let sweeper = deliveries.clone();
        tokio::spawn(async move { sweeper.sweep().await });
        Self { deliveries, accounts: Accounts::default() }
    }

    fn reply(&self, user: &str, response: Response, is_multiplexed: bool) -> Client {
        let link = Link::new(&self.accounts);
        link.serve(&User::new(user, ["dev"]), &self.accounts);
        let busy = link.arrive(&Request::new(String::new())).busy;
        let _other = is_multiplexed.then(|| busy.clone());
        let mut client = Client { body: self.deliveries.meter(response, busy).into_body(), held: Vec::new(), _other };
        client.take();
        client
    }
}

impl Client {
    /// Gives the bytes that are then in hand.
    fn take(&mut self) -> u64 {
        while let Some(Some(Ok(piece))) = self.body.frame().now_or_never() {
            self.held.push(piece);
        }
        self.body.meter.outstanding()
    }

    fn read(&mut self) -> u64 {
        self.held.clear();
        self.take()
    }

    /// Whether the reply was cut off, and whether the connection was.
    fn fate(&self) -> (bool, bool) {
        (self.body.meter.source.lock().is_none(), self.body.meter.link.hang_up.is_cancelled())
    }
}

fn watch(chunk: impl Fn() -> Bytes + Send + 'static) -> Response {
    Response::new(Body::endless(stream::repeat_with(move || Ok(chunk()))))
}

fn shared() -> Bytes {
    static OBJECT: [u8; 1 << 20] = [0; 1 << 20];
    Bytes::from_static(&OBJECT)
}

#[tokio::test(start_paused = true)]
async fn a_thousand_stalled_watchers_hold_little_and_slow_nobody_else() {
    let server = Server::start();
    let stalled = Vec::from_iter((0..1000).map(|_| server.reply("idler", watch(shared), true)));
    assert!(server.deliveries.unsent.get() < 12 << 20);
    assert_eq!(server.reply("ann", watch(shared), true).read(), 2 * LARGE_PIECE as u64);
    drop(stalled);
    assert_eq!(server.deliveries.unsent.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reply_arrives_whole_in_pieces_of_either_size() {
    let (server, text) = (Server::start(), Vec::from_iter((0..300_000_u32).map(|it| (it % 251) as u8)));
    for crowd in [0, 100] {
        let _crowd = Vec::from_iter((0..crowd).map(|_| server.reply("ann", watch(shared), true)));
        let mut client = server.reply("ann", Response::new(Body::whole(text.clone())), true);
        let mut read = Vec::new();
        while !client.held.is_empty() {
            client.held.iter().for_each(|piece| read.extend_from_slice(piece.data_ref().unwrap().chunk()));
            client.read();
        }
        assert!(read == text && client.body.is_end_stream());
    }
}

#[tokio::test(start_paused = true)]
async fn an_unread_reply_is_cut_off_and_a_slow_or_quiet_one_is_not() {
    let server = Server::start();
    let [alone, multiplexed, mut slow] = [false, true, false].map(|it| server.reply("ann", watch(shared), it));
    let quiet = server.reply("ann", Response::new(Body::endless(stream::pending())), false);
    for expected in [[(false, false); 2], [(true, true), (true, false)], [(true, true); 2]] {
        sleep(PATIENCE - MOMENT).await;
        slow.read();
        assert_eq!([alone.fate(), multiplexed.fate()], expected);
    }
    assert_eq!([slow.fate(), quiet.fate()], [(false, false); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_seat_cannot_be_kept_by_reading_slowly() {
    let (server, mut response) = (Server::start(), watch(shared));
    response.extensions_mut().insert(Arc::new(Pass::default()));
    let mut client = server.reply("ann", response, false);
    for is_cut in [false, true] {
        sleep(PATIENCE / 2 + MOMENT).await;
        client.read();
        assert_eq!(client.fate().0, is_cut);
    }
}

#[tokio::test]
async fn a_stalled_reply_goes_once_it_alone_keeps_old_objects_alive() {
    let store = Store::in_memory_with(Options { history_bytes: 0 });
    let shared_state = crate::ApiServer::start(store.clone(), crate::Config::default()).await.unwrap().0;
    let (server, namespaces) = (Server::start(), shared_state.registry.of::<Namespace>().collection());
    tokio::time::pause();
    let old = Revision::new(1);
    let clients = [(old, Span::Watch), (store.revision(), Span::Watch), (old, Span::Brief)].map(|(revision, span)| {
        let mut response = watch(shared);
        response.extensions_mut().insert(Arc::new(Pass { span, ..Pass::default() }));
        response.extensions_mut().insert(Tether::new(namespaces, revision));
        server.reply("ann", response, true)
    });
    sleep(MOMENT).await;
    assert_eq!(clients.each_ref().map(Client::fate), [(true, false), (false, false), (false, false)]);
    sleep(3 * MOMENT).await;
    assert_eq!(clients.each_ref().map(Client::fate), [(true, false), (false, false), (true, false)]);
}

#[tokio::test(start_paused = true)]
async fn private_copies_are_bounded_for_each_user_and_the_stalled_make_way() {
    let (server, private) = (Server::start(), || watch(|| vec![0; 1 << 20].into()));
    let stalled = Vec::from_iter((0..40).map(|_| server.reply("ann", private(), true)));
    assert!(server.deliveries.unsent.get() < MAX_UNSENT + (2 << 20));
    let mut healthy = server.reply("ann", private(), true);
    assert_eq!(healthy.read(), 0);
    sleep(2 * SHORT_PATIENCE).await;
    assert_eq!(stalled[0].fate(), (true, true));
    assert!(healthy.read() > 0);
}

//! One run: gateways, clients and servers chosen by a seed, driven until nothing is left.

use super::client::{Behaviour, ClientTransport, PlannedCall, SimClient};
use super::os::FakeOs;
use super::server::SimServer;
use super::variety::{self, Variety};
use super::wire::{Arrival, Wire, WireFormat};
use super::world::{End, World};
use crate::base::Time;
use crate::base::budget::{Charge, Pool};
use crate::config::model::Config;
use crate::limits::{KIB, MIB, TRIAL_TIMEOUT};
use crate::mcp::names::Secret;
use crate::reactor::Reactor;
use crate::reactor::os::{Subject, Token};
use crate::sys::tally::counted;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Less than the flags allow, so that modest messages exhaust it.
const MEMORY: usize = MIB;
const MAX_MESSAGE: usize = 120 * KIB;
/// What a gateway may hold beyond its charges: emptied buffers that it keeps, and the free slots of its tables.
const UNCHARGED: isize = 160 * KIB as isize;
const COMMON_FLAGS: &str = "--sessionTimeout 90s --requestTimeout 40s --questionTimeout 10s --queueTimeout 20s";

#[derive(Clone, Copy)]
pub enum Plant {
    Leak,
    Misrouting,
    Uncharged,
}

struct Gateway {
    reactor: Reactor<FakeOs>,
    has_exited: bool,
    /// What its turns have allocated and not freed.
    held_bytes: isize,
}

impl Gateway {
    fn turn(&mut self, plant: &mut Option<Plant>) {
        let ((), bytes) = counted(|| {
            self.has_exited = self.reactor.turn().is_some();
            if plant.take_if(|plant| matches!(plant, Plant::Uncharged)).is_some() {
                std::hint::black_box(vec![0_u8; 2 * MAX_MESSAGE]).leak();
            }
        });
        self.held_bytes += bytes;
        let uncharged = self.held_bytes - self.reactor.charged_bytes() as isize;
        assert!(uncharged <= UNCHARGED, "{uncharged} bytes are allocated and not charged");
        self.reactor.check_invariants();
        plant.take_if(|plant| match plant {
            Plant::Leak => crate::hub::invariants::plant_leak(self.reactor.hub()),
            Plant::Misrouting => crate::hub::invariants::plant_misrouting(self.reactor.hub()),
            Plant::Uncharged => false,
        });
    }
}

pub struct Scenario {
    pub description: String,
    pub world: Rc<RefCell<World>>,
    /// The second, if there is one, is the first one's remote.
    gateways: Vec<Gateway>,
    clients: Vec<SimClient>,
    /// By the pid of each one's process.
    servers: BTreeMap<i32, SimServer>,
    is_shared: bool,
    /// A legacy client's calls of one server all go to one child of the first gateway, for as long as that lives.
    keeps_state: bool,
    /// How many children of one server may live at once for one value of the callers' variable.
    most_copies: usize,
    variety: Variety,
    plant: Option<Plant>,
}

fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn gateway(world: &Rc<RefCell<World>>, node: usize, flags: &str) -> Gateway {
    let mut config = Config::for_test(&format!("{flags} {COMMON_FLAGS}"));
    // Without faults nothing may be refused, and `MEMORY` is too little for a dozen conversations with a remote, or
    // for the audited arguments of as many large calls.
    let holds_more = config.servers.iter().any(|server| server.is_remote()) || config.oversight.has_files();
    let needs_more = !world.borrow().has_faults && holds_more;
    config.limits.memory = if needs_more { 2 * MEMORY } else { MEMORY };
    config.limits.message = MAX_MESSAGE;
    let mut random = world.borrow_mut().random.fork();
    world.borrow_mut().nodes[node].is_listening = true;
    let secrets = Box::new(move || Secret(random.u128(..).to_be_bytes()));
    Gateway {
        reactor: Reactor::new(FakeOs { world: world.clone(), node }, Rc::new(config), 1024, secrets).unwrap(),
        has_exited: false,
        held_bytes: 0,
    }
}

fn client(world: &mut World, number: usize, front: ClientTransport, is_heavy: bool, variety: &Variety) -> SimClient {
    use Behaviour::{
        Announce, Ask, Cancel, Crash, Deafen, Echo, Hang, Initialize, Leave, LeaveAsked, Progress, Resume,
    };
    let is_modern = world.random.u8(..3) == 0;
    let kinds = [Echo, Echo, Progress, Announce, Ask, Ask, Cancel, Leave, Resume, LeaveAsked, Crash, Deafen, Hang];
    let kinds = if world.has_faults { &kinds[..] } else { &kinds[..9] };
    let largest = if !is_heavy { 200 } else { if world.has_faults { MAX_MESSAGE + 20 * KIB } else { MAX_MESSAGE / 6 } };
    let calls = (0..world.random.usize(2..=variety::CALLS)).map(|index| PlannedCall {
        kind: match index {
            0 if !is_modern => Initialize,
            _ if world.has_paged_lists && world.random.u8(..3) == 0 => Behaviour::List,
            _ => pick(&mut world.random, kinds),
        },
        tool: if variety.servers.is_empty() {
            "work".into()
        } else {
            format!("{}__work", pick(&mut world.random, variety.servers))
        },
        mark: format!("{number}.{index}"),
        request_bytes: if world.random.bool() { world.random.usize(..largest) } else { 0 },
        reply_bytes: world.random.usize(..largest),
        due: Some(world.soon(100)),
        is_sent: false,
        outcome: None,
        is_excused: false,
    });
    let calls = calls.collect();
    let reads_from = if world.fault(5) { world.soon(8000) } else { Time::ZERO };
    let token = variety.has_callers.then(|| variety::token(number));
    SimClient {
        front,
        is_modern,
        token,
        calls,
        wires: Vec::new(),
        reads_from,
        session: None,
        is_open: false,
        is_lost: false,
    }
}

impl Scenario {
    pub fn new(seed: u64, plant: Option<Plant>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let has_faults = random.u8(..3) > 0;
        let is_server_modern = random.bool();
        let is_stdio = random.u8(..8) == 0;
        let is_heavy = random.u8(..6) == 0;
        let world = Rc::new(RefCell::new(World::new(random.fork(), has_faults, is_server_modern)));
        let policies = [
            "",
            "--stateful",
            "--shared",
            "--shared --stateful",
            "--spares 2",
            "--stateful --spares 1",
            "--perCaller",
            "--perCaller --spares 1",
            "--no-stateful",
        ];
        let limits = ["", "", "--maxChildren 2", "--maxChildMemory 25MiB", "--maxSessions 2", "--maxConnections 8"];
        let source = pick(
            &mut random,
            &[
                "--stdio server",
                "--stdio server",
                "--streamableHttp http://127.0.0.1/mcp",
                "--sse http://127.0.0.1/sse",
            ],
        );
        let policy = pick(&mut random, &policies);
        let limit = if has_faults { pick(&mut random, &limits) } else { "" };
        let variety = Variety::new(seed, has_faults, is_stdio);
        let output = if is_stdio { "stdio" } else { "all" };
        world.borrow_mut().has_paged_lists = !variety.servers.is_empty();
        world.borrow_mut().marks_confirmed = variety.confirms_calls().then(Default::default);
        // Such lists can fill the catalog, and without faults no server may be left out.
        world.borrow_mut().description_bytes = if is_heavy && has_faults { 20 * KIB } else { 0 };
        let is_default_of_file = !variety.servers.is_empty() && !policy.contains("stateful");
        let may_be_per_caller =
            policy.contains("--perCaller") || policy.starts_with("--stateful") || is_default_of_file;
        world.borrow_mut().asks_any_client = may_be_per_caller && !policy.contains("--shared") && !variety.has_callers;
        let mut flags = vec![format!("--outputTransport {output} {policy} {limit} {}", variety.flags(source))];
        if !source.starts_with("--stdio") {
            flags.push(format!("--stdio server --outputTransport all {}", pick(&mut random, &policies[..2])));
        }
        let mut gateways: Vec<Gateway> =
            flags.iter().enumerate().map(|(node, flags)| gateway(&world, node, flags)).collect();
        let fronts = [
            ClientTransport::Streamable,
            ClientTransport::Streamable,
            ClientTransport::Sse,
            ClientTransport::WebSocket,
        ];
        let fronts: Vec<ClientTransport> = if is_stdio {
            vec![ClientTransport::Stdio]
        } else {
            (0..random.usize(1..=4)).map(|_| pick(&mut random, &fronts)).collect()
        };
        let mut clients: Vec<SimClient> = fronts
            .iter()
            .enumerate()
            .map(|(number, &front)| client(&mut world.borrow_mut(), number, front, is_heavy, &variety))
            .collect();
        if is_stdio {
            let stdin = world.borrow_mut().pipe();
            let stdout = world.borrow_mut().pipe();
            gateways[0]
                .reactor
                .serve_stdio(|os, token| Ok((os.adopt(stdin.0, token), os.adopt(stdout.1, token))))
                .unwrap();
            clients[0].wires.push((
                Wire::new(End { incoming: stdout.0.incoming, outgoing: stdin.1.outgoing }, WireFormat::Lines),
                None,
            ));
        }
        let scripts = clients
            .iter()
            .map(|it| (it.front, it.is_modern, it.calls.iter().map(|call| call.kind).collect::<Vec<_>>()));
        let description = format!(
            "{flags:?}, faults {has_faults}, heavy {is_heavy}, modern server {is_server_modern}, {:?}",
            scripts.collect::<Vec<_>>()
        );
        let is_file_default = !variety.servers.is_empty() && policy.is_empty();
        let is_per_caller =
            policy == "--perCaller" || (is_file_default && fronts.iter().all(|it| *it == ClientTransport::Streamable));
        let most_copies = match variety.has_callers && !variety.has_variables {
            _ if !(is_per_caller || is_stdio && is_file_default) || variety.has_spares() => usize::MAX,
            true => clients.len(),
            false => 1,
        };
        Self {
            keeps_state: flags.len() == 1
                && (is_file_default || policy.contains("--stateful") || policy.contains("--perCaller")),
            most_copies,
            description,
            world,
            gateways,
            clients,
            servers: BTreeMap::new(),
            is_shared: policy.contains("--shared"),
            variety,
            plant,
        }
    }

    /// One gateway with a legacy server, no faults and no clients, for a test to drive.
    pub fn quiet(flags: &str) -> Self {
        let world = Rc::new(RefCell::new(World::new(fastrand::Rng::with_seed(0), false, false)));
        let description = format!("--stdio server --outputTransport all {flags}");
        let gateways = vec![gateway(&world, 0, &description)];
        Self {
            description,
            world,
            gateways,
            clients: Vec::new(),
            servers: BTreeMap::new(),
            is_shared: false,
            keeps_state: false,
            most_copies: usize::MAX,
            variety: Variety::default(),
            plant: None,
        }
    }

    pub fn overdraw(&self, pool: Pool) -> Charge {
        self.gateways[0].reactor.overdraw(pool)
    }

    pub fn wait(&mut self, time: Time) {
        let end = self.world.borrow().now + time;
        self.run_until(|scenario| scenario.next_due().is_none_or(|due| due > end));
        self.world.borrow_mut().now = end;
    }

    pub fn run(mut self) {
        self.clients.iter_mut().for_each(|client| client.connect(&mut self.world.borrow_mut()));
        self.run_until(|scenario| scenario.clients.iter().all(SimClient::is_done));
        self.check_outcomes();
        self.check_lists();
        self.check_notices();
        self.check_intrusion();
        self.clients.iter_mut().for_each(|client| client.leave(&mut self.world.borrow_mut()));
        self.clients.clear();
        for node in 0..self.gateways.len() {
            // Half of the gateways are left until everything has expired, and half are stopped in mid-flight.
            if self.world.borrow_mut().random.bool() {
                // A survey may begin just before the last session expires.
                let last_survey = if self.variety.servers.is_empty() { Time::ZERO } else { TRIAL_TIMEOUT };
                self.wait(Time::from_secs(200) + last_survey);
                self.gateways[node].reactor.assert_no_client_is_left();
            }
            self.world.borrow_mut().nodes[node].signals.push_back(libc::SIGTERM);
            self.world.borrow_mut().raise(Some((node, Token(Subject::Processes, 0))), true, false);
            self.run_until(|scenario| scenario.gateways[node].has_exited);
            self.gateways[node].reactor.assert_nothing_is_left();
            assert_eq!(self.world.borrow().nodes[node].handles.len(), 0, "descriptors are left");
        }
        assert_eq!(self.world.borrow().processes.len(), 0, "processes are left");
    }

    fn check_outcomes(&self) {
        for client in self.clients.iter().filter(|_| !self.world.borrow().has_faults) {
            assert!(!client.is_lost, "a client lost its session without a fault");
            // A question is refused where its owner is in doubt, and lost with a stream that is closed under it.
            let closes_streams = |client: &SimClient, call: &PlannedCall| {
                call.kind == Behaviour::Leave && client.front == ClientTransport::Streamable
                    || call.kind == Behaviour::Cancel && (self.gateways.len() > 1 || client.is_modern)
            };
            let is_asked_too = |other: &&SimClient| std::ptr::eq(*other, client) || self.world.borrow().asks_any_client;
            let mut calls =
                self.clients.iter().filter(is_asked_too).flat_map(|it| it.calls.iter().map(move |call| (it, call)));
            let may_lose_questions = self.is_shared || calls.any(|(client, call)| closes_streams(client, call));
            for call in client
                .calls
                .iter()
                .filter(|call| !(call.is_excused || (call.kind == Behaviour::Ask && may_lose_questions)))
            {
                let reply = call.outcome.as_ref().unwrap();
                let is_answered = call.kind != Behaviour::Ask || reply["result"]["answer"] == *call.mark;
                assert!(reply["error"].is_null() && is_answered, "{} failed without a fault: {reply:.300}", call.mark);
            }
        }
    }

    /// A merged list has all of a server's tools or none, in order, and without faults it has every server's.
    fn check_lists(&self) {
        let lists = self.clients.iter().flat_map(|client| &client.calls).filter(|call| call.kind == Behaviour::List);
        for tools in lists.filter_map(|call| call.outcome.as_ref()?["result"]["tools"].as_array()) {
            let names: Vec<&str> = tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect();
            let is_expected =
                |server: &&&str| !self.world.borrow().has_faults || names.iter().any(|it| it.starts_with(**server));
            let both = |server| [format!("{server}__first"), format!("{server}__work")];
            assert_eq!(names, self.variety.servers.iter().filter(is_expected).flat_map(both).collect::<Vec<_>>());
        }
    }

    /// A session whose results came from two children of one server has been told. Faults may lose that result.
    fn check_notices(&self) {
        let is_checked = |client: &&SimClient| self.keeps_state && !client.is_modern && !self.world.borrow().has_faults;
        for client in self.clients.iter().filter(is_checked) {
            let results = |tool: &str| {
                let calls = client.calls.iter().filter(|call| call.tool == tool);
                calls
                    .filter_map(|call| Some(&call.outcome.as_ref()?["result"]))
                    .filter(|it| it["pid"].is_number())
                    .collect::<Vec<_>>()
            };
            for results in client.calls.iter().map(|call| results(&call.tool)) {
                let has_lost_state = results.iter().any(|result| result["pid"] != results[0]["pid"]);
                let was_told = results.iter().any(|result| result["content"].to_string().contains("was restarted"));
                assert!(was_told || !has_lost_state, "a server has lost its state in silence");
            }
        }
    }

    fn check_copies(&self) {
        let world = self.world.borrow();
        let copies =
            || world.processes.values().filter(|it| it.node == 0 && it.pipes.is_some()).map(|it| (&it.name, &it.owner));
        assert!(
            copies().all(|copy| copies().filter(|other| *other == copy).count() <= self.most_copies),
            "a caller has two live copies of a server"
        );
    }

    fn check_intrusion(&mut self) {
        let [intruder, others @ ..] = &mut self.clients[..] else { return };
        let session =
            others.iter().filter(|it| it.front == ClientTransport::Streamable).find_map(|it| it.session.clone());
        let Some(session) = session.filter(|_| self.variety.has_callers) else { return };
        let Some(mut wire) = intruder.intrude(&mut self.world.borrow_mut(), &session) else { return };
        for _ in 0..20 {
            wire.sending.flush(&mut self.world.borrow_mut(), wire.end);
            self.step();
            let is_success = |arrival: &Arrival| matches!(arrival, Arrival::Head { status: ..400, .. });
            assert!(
                !wire.receive(&mut self.world.borrow_mut()).iter().any(is_success),
                "a session is another caller's"
            );
        }
        self.world.borrow_mut().close(wire.end);
    }

    fn check_quotas(&self) {
        let (Some(most), world) = (self.variety.max_children, self.world.borrow()) else { return };
        let owners = || world.processes.values().filter(|it| it.pipes.is_some()).filter_map(|it| it.owner.as_ref());
        assert!(
            owners().all(|owner| owners().filter(|it| *it == owner).count() <= most),
            "a caller has too many children"
        );
    }

    fn next_due(&self) -> Option<Time> {
        let world = self.world.borrow();
        let gateways = self.gateways.iter().filter(|it| !it.has_exited).filter_map(|it| it.reactor.next_turn);
        let servers = self.servers.values().filter_map(|server| server.next_due(world.now));
        gateways.chain(servers).chain(self.clients.iter().filter_map(|client| client.next_due(world.now))).min()
    }

    /// The clock jumps to the next deadline whenever nothing can happen before it.
    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let give_up = self.world.borrow().now + Time::from_secs(600);
        for _ in 0..200_000 {
            let activity = self.world.borrow().activity;
            self.step();
            if self.world.borrow().activity == activity {
                if is_done(self) {
                    return;
                }
                let waiting = self
                    .clients
                    .iter()
                    .flat_map(|client| &client.calls)
                    .filter(|call| call.outcome.is_none() && !call.is_excused);
                let stuck =
                    || panic!("stuck, with no outcome for {:?}", waiting.map(|call| &call.mark).collect::<Vec<_>>());
                let due = self.next_due().filter(|&due| due < give_up).unwrap_or_else(stuck);
                let mut world = self.world.borrow_mut();
                world.now = world.now.max(due);
            }
        }
        panic!("the loop spins");
    }

    fn step_servers(&mut self) {
        let world = &mut *self.world.borrow_mut();
        let running: Vec<_> = world
            .processes
            .iter()
            .filter_map(|(&pid, it)| Some((pid, it.pipes?, it.habits, it.owner.clone())))
            .collect();
        self.servers.retain(|pid, _| running.iter().any(|it| it.0 == *pid));
        for (pid, pipes, habits, owner) in running {
            self.servers.entry(pid).or_insert_with(|| SimServer::new(pid, habits, owner)).step(world, pipes);
        }
    }

    fn step(&mut self) {
        for client in &mut self.clients {
            client.step(&mut self.world.borrow_mut());
        }
        self.step_servers();
        self.check_quotas();
        self.check_copies();
        for (node, gateway) in self.gateways.iter_mut().enumerate().filter(|(_, gateway)| !gateway.has_exited) {
            let now = self.world.borrow().now;
            let has_events = !self.world.borrow().nodes[node].events.is_empty();
            if has_events || gateway.reactor.next_turn.is_some_and(|due| due <= now) {
                gateway.turn(&mut self.plant);
            }
        }
    }
}

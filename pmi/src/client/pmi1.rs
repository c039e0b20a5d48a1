//! PMI-1, as Hydra and Ferrule's `mpiexec` speak it.

use std::net::TcpStream;
use std::time::Duration;

use ferrule_base::{JobId, log};

use super::socket::{self, PmiSocket, admit_neighbours, bad_variable, inherit, succeeded};
use super::{Client, Connected, RankInfo, card_key, card_name, job_id};
use crate::environment::{PMI_FD, PMI_RANK, PMI_SIZE, read};
use crate::extension::{ENDED, OWNER, REASON, RESUME, VERSION_FIELD};
use crate::reclaim::{self, Source};
use crate::wire::Command;
use crate::{Error, Result, mapping};

struct Pmi1 {
    socket: PmiSocket,
    job: JobId,
    rank: u32,
    store: String,
    /// Ferrule's launcher prints the reason for an abort itself.
    is_ferrule: bool,
}

/// `None` if another process is this rank, as the parent of a helper that uses MPI is.
pub(super) fn connect_inherited() -> Result<Option<Connected>> {
    let source = Source::current();
    let socket = source.as_ref().map_or_else(|| inherit(PMI_FD), socket::reclaim)?;
    if source.is_some() && !reclaim::lock(&socket) {
        return Ok(None);
    }
    admit_neighbours(&socket);
    let number = |name| read(name).ok_or_else(|| bad_variable(name));
    connect(PmiSocket::new(socket), number(PMI_RANK)?, number(PMI_SIZE)?).map(Some)
}

/// Connects to a launcher that listens on a port, as `mpiexec.hydra -pmi-port` does.
pub(super) fn connect_to(address: &str) -> Result<Connected> {
    let id: u32 = read("PMI_ID").ok_or_else(|| bad_variable("PMI_ID"))?;
    let stream = TcpStream::connect(address).map_err(|_| bad_variable("PMI_PORT"))?;
    let socket = PmiSocket::new(stream);
    socket.execute(Command::new("initack").with("pmiid", id))?;
    let [size, rank, _debug] = [socket.receive()?, socket.receive()?, socket.receive()?];
    let (rank, size) =
        rank.field("rank").zip(size.field("size")).ok_or_else(|| bad_variable("PMI_PORT"))?;
    connect(socket, rank, size)
}

fn connect(socket: PmiSocket, rank: u32, size: u32) -> Result<Connected> {
    let init = Command::new("init").with("pmi_version", 1).with("pmi_subversion", 1);
    let greeting = socket.ask(init, |answer| Some(answer.clone()))?;
    let is_ferrule = greeting.text(VERSION_FIELD).is_some();
    let fact = |request, key| -> Result<String> {
        greeting.field(key).map_or_else(|| socket.ask_field(Command::new(request), key), Ok)
    };
    let store = fact("get_my_kvsname", "kvsname")?;
    // Launchers answer -1 for what they do not know.
    let number = |request, key| fact(request, key).ok()?.parse().ok();
    let (app_num, universe_size) =
        (number("get_appnum", "appnum").unwrap_or(0), number("get_universe_size", "size"));
    // Our name for the store is random, and so is MPICH's. Intel's is only a process id.
    let job = job_id(&store, if is_ferrule { &[] } else { &["I_MPI_HYDRA_UUID"] });
    let info = RankInfo { job, rank, size, app_num, universe_size };
    Ok((info, Box::new(Pmi1 { socket, job, rank, store, is_ferrule })))
}

impl Pmi1 {
    fn about(&self, command: &str, key: &str) -> Command {
        Command::new(command).with("kvsname", &self.store).with("key", key)
    }
}

impl Client for Pmi1 {
    fn fence(&self, card: &str) -> Result<()> {
        self.socket.execute(self.about("put", &card_key(self.rank)).with("value", card))?;
        self.socket.fence()
    }

    fn get(&self, rank: u32) -> Result<String> {
        self.socket.ask_field(self.about("get", &card_key(rank)), "value")
    }

    fn publish(&self, card: &str) -> Result<()> {
        let publish = Command::new("publish_name").with("service", card_name(self.job, self.rank));
        self.socket.execute(publish.with("port", card))
    }

    fn look_up(&self, rank: u32) -> Result<Option<String>> {
        let mut request = Command::new("lookup_name").with("service", card_name(self.job, rank));
        if self.is_ferrule {
            request = request.with(OWNER, rank);
        }
        let answer = self.socket.exchange(&request)?;
        if answer.text("msg") == Some(ENDED) {
            return Err(Error::Ended { rank });
        }
        Ok(answer.field("port").filter(|_| succeeded(&answer)))
    }

    fn nodes(&self, size: u32) -> Option<Vec<u32>> {
        let text: String = self.socket.ask_field(self.about("get", mapping::KEY), "value").ok()?;
        mapping::parse(&text, size)
    }

    fn abort(&self, code: i32, message: &str) {
        let abort = Command::new("abort").with("exitcode", code);
        if !self.is_ferrule {
            log::tell(message);
            if self.socket.send(&abort).is_ok() {
                self.socket.await_end(Duration::from_secs(1));
            }
        } else if self.socket.send(&abort.with(REASON, hex::encode(message))).is_ok() {
            self.socket.await_end(Duration::from_secs(5));
        } else {
            log::tell(message);
        }
    }

    fn finalize(&self) -> Result<()> {
        self.socket.execute(Command::new("finalize"))
    }

    fn can_resume(&self) -> bool {
        self.is_ferrule
    }

    fn resume(&self) -> Result<()> {
        self.socket.execute(Command::new(RESUME))
    }

    fn extended(&self) -> Option<&PmiSocket> {
        self.is_ferrule.then_some(&self.socket)
    }
}

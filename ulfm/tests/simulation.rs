//! Kills ranks in the middle of a revoke, an agreement, a shrink and the closing.
//!
//! Events happen in a seeded order. A rank hears of a failure only if it has sent to the victim, and
//! a victim's last messages may be lost, or arrive after the news of its death.

use std::collections::{BTreeSet, HashMap, VecDeque};

use fastrand::Rng;
use ferrule_ulfm::{Condition, Member, Message, Number, Value};

/// What each rank does, in this order.
#[derive(Clone, Copy, PartialEq)]
enum Call {
    Revoke,
    Agree,
    Shrink,
    Close,
}

const PROGRAM: [Call; 5] = [Call::Revoke, Call::Agree, Call::Shrink, Call::Agree, Call::Close];

enum Event {
    Call(u32),
    Deliver(u32, u32),
    /// The first rank finds that the second has failed.
    Detect(u32, u32),
}

struct Rank {
    /// `None` once all have closed.
    member: Option<Member<u32>>,
    is_dead: bool,
    calls: usize,
    awaited: Option<Number>,
    decisions: Vec<Value<u32>>,
    /// Those that have sent to it.
    callers: BTreeSet<u32>,
}

struct World {
    random: Rng,
    ranks: Vec<Rank>,
    links: HashMap<(u32, u32), VecDeque<Message<u32>>>,
    events: Vec<Event>,
    revoker: u32,
}

fn flag_of(rank: u32) -> i32 {
    !(1 << (rank % 32))
}

impl World {
    fn new(size: u32, seed: u64, is_monitored: bool) -> Self {
        let rank = |rank| {
            let mut member = Member::new(rank, size);
            if is_monitored {
                member.monitor();
            }
            let (is_dead, calls, awaited, decisions, callers) = Default::default();
            Rank { member: Some(member), is_dead, calls, awaited, decisions, callers }
        };
        let mut random = Rng::with_seed(seed);
        let (revoker, ranks) = (random.u32(..size), (0..size).map(rank).collect());
        let events = (0..size).map(Event::Call).collect();
        Self { random, ranks, links: HashMap::new(), events, revoker }
    }

    fn send(&mut self, from: u32, to: u32, message: Message<u32>) {
        let recipient = &mut self.ranks[to as usize];
        if recipient.callers.insert(from) && recipient.is_dead {
            self.events.push(Event::Detect(from, to));
        }
        self.links.entry((from, to)).or_default().push_back(message);
        self.events.push(Event::Deliver(from, to));
    }

    fn kill(&mut self, victim: u32) {
        let rank = &mut self.ranks[victim as usize];
        rank.is_dead = true;
        self.events.extend(rank.callers.iter().map(|&caller| Event::Detect(caller, victim)));
        for to in 0..self.ranks.len() as u32 {
            if let Some(queue) = self.links.get_mut(&(victim, to)) {
                queue.truncate(self.random.usize(..=queue.len()));
            }
        }
    }

    /// False if nothing is left to happen.
    fn step(&mut self) -> bool {
        if self.events.is_empty() {
            return false;
        }
        let event = self.events.swap_remove(self.random.usize(..self.events.len()));
        let (Event::Call(me) | Event::Deliver(_, me) | Event::Detect(me, _)) = event;
        let rank = &mut self.ranks[me as usize];
        match (event, &mut rank.member) {
            _ if rank.is_dead => return true,
            (Event::Deliver(from, _), member) => {
                match (self.links.get_mut(&(from, me)).and_then(VecDeque::pop_front), member) {
                    (Some(message), Some(member)) => member.receive(from, message),
                    (None | Some(Message::Gone), _) => {}
                    (Some(_), None) => self.send(me, from, Message::Gone),
                }
            }
            (Event::Detect(_, victim), Some(member)) => member.note_failure(victim),
            (Event::Call(_), Some(member)) => {
                match PROGRAM[rank.calls] {
                    Call::Revoke if me == self.revoker => member.worsen(Condition::Revoked),
                    Call::Revoke => {}
                    Call::Agree => rank.awaited = Some(member.agree([flag_of(me); 2], None)),
                    Call::Shrink => rank.awaited = Some(member.agree([0; 2], Some(me))),
                    Call::Close => member.close(),
                }
                self.events
                    .extend((PROGRAM[rank.calls] == Call::Revoke).then_some(Event::Call(me)));
                rank.calls += 1;
            }
            (_, None) => {}
        }
        self.advance(me);
        true
    }

    fn advance(&mut self, me: u32) {
        let rank = &mut self.ranks[me as usize];
        let Some(member) = &mut rank.member else { return };
        let mut outbox = member.advance();
        if let Some(decision) = rank.awaited.and_then(|number| member.take_decision(number)) {
            rank.awaited = None;
            rank.decisions.push(decision);
            self.events.push(Event::Call(me));
        }
        outbox.extend(rank.member.take_if(|it| it.is_closed()).iter().flat_map(Member::leave));
        outbox.into_iter().for_each(|(to, message)| self.send(me, to, message));
    }

    /// `kills` has a step and a victim each. Returns how many steps there were.
    fn run(&mut self, kills: &[(usize, u32)]) -> usize {
        let mut steps = 0;
        loop {
            kills.iter().filter(|kill| kill.0 == steps).for_each(|kill| self.kill(kill.1));
            if !self.step() {
                return steps;
            }
            steps += 1;
        }
    }

    fn survivors(&self) -> impl Iterator<Item = (u32, &Rank)> {
        (0..).zip(&self.ranks).filter(|(_, rank)| !rank.is_dead)
    }

    fn all_decide_the_same(&self) -> bool {
        let Some((_, first)) = self.survivors().next() else { return true };
        let [agreed, shrunk, again] = &first.decisions[..] else { return false };
        let has_part = |rank| shrunk.parts.binary_search(&(rank, rank)).is_ok();
        let is_dead = |&rank: &u32| self.ranks[rank as usize].is_dead;
        self.survivors().all(|(me, rank)| {
            let counts = |value: &Value<u32>| value.flags[0] & !flag_of(me) == 0;
            let is_in_all = counts(agreed) && counts(again) && has_part(me);
            rank.member.is_none() && rank.decisions == first.decisions && is_in_all
        }) && first.decisions.iter().all(|value| value.failed.iter().all(is_dead))
            && (0..self.ranks.len() as u32).all(|it| has_part(it) || shrunk.failed.contains(&it))
    }

    /// For a world in which nobody does more than revoke.
    fn all_know_the_same(&self, is_monitored: bool) -> bool {
        let members = Vec::from_iter(self.survivors().filter_map(|(_, it)| it.member.as_ref()));
        let revoked = members.iter().filter(|it| it.condition() == Condition::Revoked).count();
        let dead = self.ranks.len() - members.len();
        (revoked == members.len() || revoked == 0 && self.ranks[self.revoker as usize].is_dead)
            && (!is_monitored || members.iter().all(|member| member.failed().len() == dead))
    }
}

fn revoke_only(size: u32, seed: u64, is_monitored: bool) -> World {
    let mut world = World::new(size, seed, is_monitored);
    world.events.clear();
    world.ranks[world.revoker as usize].member.as_mut().unwrap().worsen(Condition::Revoked);
    (0..size).for_each(|rank| world.advance(rank));
    world
}

fn check(size: u32, seed: u64, kills: &[(usize, u32)]) {
    let is_monitored = seed.is_multiple_of(2);
    let mut world = World::new(size, seed, is_monitored);
    world.run(kills);
    assert!(world.all_decide_the_same(), "{size} ranks, seed {seed}, kills {kills:?}");
    // A revoke alone takes fewer steps.
    let early = Vec::from_iter(kills.iter().map(|&(step, victim)| (step / 4, victim)));
    let mut world = revoke_only(size, seed, is_monitored);
    world.run(&early);
    assert!(world.all_know_the_same(is_monitored), "{size} ranks, seed {seed}, kills {early:?}");
}

#[test]
fn survivors_agree_whenever_one_to_three_of_up_to_eight_ranks_die() {
    let mut random = Rng::with_seed(1);
    for (size, seed) in (1..=8).flat_map(|size| (0..4).map(move |seed| (size, seed))) {
        let steps = World::new(size, seed, seed.is_multiple_of(2)).run(&[]);
        for (step, victim) in (0..=steps).flat_map(|step| (0..size).map(move |it| (step, it))) {
            let mut kills = vec![(step, victim)];
            for further in [(victim + 1) % size, random.u32(..size)] {
                check(size, seed, &kills);
                kills.push((step + random.usize(..30), further));
            }
            check(size, seed, &kills);
        }
    }
}

#[test]
fn an_agreement_takes_a_logarithmic_number_of_rounds() {
    let size = 1024;
    let mut members = Vec::from_iter((0..size).map(|rank| Member::<()>::new(rank, size)));
    let dead = [0, 1, 512];
    for member in &mut members {
        dead.into_iter().for_each(|rank| member.note_failure(rank));
        member.agree([0; 2], None);
    }
    let mut decided = BTreeSet::from(dead);
    for _ in 0..2 * size.ilog2() + 2 {
        let live = members.iter_mut().filter(|member| !dead.contains(&member.rank()));
        let sent = Vec::from_iter(live.map(|member| (member.rank(), member.advance())));
        for (from, outbox) in sent {
            assert!(outbox.len() <= 4 * size.ilog2() as usize);
            outbox
                .into_iter()
                .for_each(|(to, message)| members[to as usize].receive(from, message));
        }
        decided.extend(members.iter_mut().filter_map(|it| it.take_decision(0).map(|_| it.rank())));
    }
    assert_eq!(decided.len(), size as usize);
}

mod slow {
    use super::*;

    #[test]
    fn survivors_agree_in_ten_thousand_runs_of_up_to_1024_ranks() {
        for seed in 0..10_000 {
            let mut random = Rng::with_seed(seed);
            let size =
                if seed % 200 < 2 { 1024 } else { 2.0_f64.powf(1.0 + 7.0 * random.f64()) as u32 };
            let steps = size as usize * (12 + 2 * size.ilog2() as usize);
            let first = random.usize(..steps);
            // The ranks near the root matter most.
            let kill = |_| {
                let among = if random.bool() { size } else { size.min(4) };
                (first + random.usize(..2 * size as usize), random.u32(..among))
            };
            let kills = Vec::from_iter((0..1 + seed % 3).map(kill));
            check(size, seed, &kills);
        }
    }
}

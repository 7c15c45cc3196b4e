//! Finding what repeats in a sequence of runs of modules or calls of functions.
//!
//! The name that takes the most time is in every step. Any other name that keeps time with it is in the step too, and
//! the rarest of those, the anchor, says how long a step is. What is left over can make further kinds of step.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::interludes::Interludes;
use super::names::{Purpose, is_named_set_up, is_named_step, is_named_training};
use crate::timeline::ModuleRun;
use crate::timeline::spans::partition_near;
use crate::xplane::Timespan;

/// What takes less of the time than this is housekeeping, such as making a random key, and no kind of step.
const LEAST_KIND_SHARE: f64 = 0.01;
/// What takes less of the time than this is too light to take turns with the heaviest name.
const LEAST_TURN_SHARE: f64 = 0.05;
/// One round in this many may differ, as a warm-up or the end of an epoch does.
const ROUNDS_PER_ODD_ONE: usize = 10;
/// With fewer rounds than this, none may differ.
const LEAST_ROUNDS_WITH_ODD_ONE: usize = 4;
/// With fewer whole rounds for each short one, the short ones are a part of the pattern.
const LEAST_FULL_ROUNDS_IN_EPOCH: usize = 3;
/// Blocks of runs, such as many forward passes and then many backward ones, have to come this often to be no accident.
const LEAST_BLOCKS: usize = 3;
/// A pause starts the steps in place of the expected one if it is this many times as long.
const STANDS_OUT: u128 = 2;
/// One of the heaviest few modules of a job is run by training alone.
const MODULES_TRIED_FOR_INTERLUDES: usize = 4;
/// One op that JAX runs by itself becomes this many at most.
const OPS_IN_ONE_OP_RUN: u32 = 2;
/// Each kind costs a pass over the names that are left. No job has more, and a note gives the time without a step.
const MOST_KINDS: usize = 200;

/// What one device does in one step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Round {
    pub span: Timespan,
    pub ops: u32,
    /// False if it is known to lack some of its runs.
    pub is_whole: bool,
}

/// One kind of step on one device.
pub(super) struct Kind {
    /// The name that takes the most time in it.
    pub name: u32,
    pub total_ps: u128,
    pub rounds: Vec<Round>,
    /// A name whose runs could each be a step instead, and how often it runs in one of these.
    pub other_reading: Option<(u32, usize)>,
}

/// The runs of one name.
struct Series {
    name: u32,
    purpose: Purpose,
    /// Whether these runs go with an evaluation, although their name does not say so.
    is_helper: bool,
    /// Their places in the sequence.
    places: Vec<u32>,
    total_ps: u128,
}

/// How often a name and the heaviest one run, from one repeat of their pattern to the next.
#[derive(Clone, Copy)]
struct Stride {
    own_runs: usize,
    heavy_runs: usize,
}

struct Plan {
    kind: Kind,
    /// The places of all runs that are part of the steps.
    members: Vec<u32>,
    /// Where each step starts among the members, and where its anchor is. The last one ends with them.
    starts: Vec<(u32, u32)>,
    usual_length: usize,
}

/// `runs` are in timeline order. `name_of` gives the number and the purpose of a module's name, and `names` are the
/// names by those numbers.
pub(super) fn find_kinds(runs: &[ModuleRun], name_of: impl Fn(u32) -> (u32, Purpose), names: &[String]) -> Vec<Kind> {
    let mut left = series_of(runs, name_of);
    drop_set_up(runs, &mut left, names);
    split_off_evaluation_helpers(runs, &mut left);
    let least_ps = LEAST_KIND_SHARE * left.iter().map(|series| series.total_ps as f64).sum::<f64>();
    left.retain(|series| series.places.len() > 1 || series.purpose == Purpose::Evaluation);
    let mut plans = Vec::<Plan>::new();
    while plans.len() < MOST_KINDS {
        let is_weighty = |series: &&Series| series.total_ps as f64 >= least_ps && series.places.len() > 1;
        let mut leaders = left.iter().filter(|series| !series.is_helper);
        let work = leaders.clone().filter(is_weighty).min_by_key(|series| series.purpose);
        let evaluation = || leaders.find(|series| series.purpose == Purpose::Evaluation && !plans.is_empty());
        let Some(heaviest) = work.or_else(evaluation) else { break };
        let is_evaluation = |series: &Series| series.purpose == Purpose::Evaluation;
        let candidates: Vec<&Series> =
            left.iter().filter(|series| is_evaluation(series) == is_evaluation(heaviest)).collect();
        let name = &names[heaviest.name as usize];
        let least_anchor_ps = match (is_named_step(name), is_named_training(name)) {
            (true, true) => f64::INFINITY,
            (true, false) => least_ps,
            (false, _) => 0.0,
        };
        let plan = Plan::new(runs, heaviest, &candidates, least_anchor_ps);
        left.retain(|series| !plan.has(series) && (is_evaluation(series) || !plan.surrounds(series)));
        plans.push(plan);
    }
    // Only a round of unusual length can have reached across a step of another kind.
    let mut owners = vec![None; if plans.len() > 1 { runs.len() } else { 0 }];
    for (nth, plan) in plans.iter().enumerate().filter(|_| plans.len() > 1) {
        for &place in &plan.members {
            owners[place as usize] = Some(nth as u8);
        }
    }
    (0..)
        .zip(plans)
        .map(|(nth, plan)| {
            plan.into_kind(runs, |place| owners.get(place).is_some_and(|owner| owner.is_some_and(|owner| owner != nth)))
        })
        .collect()
}

/// By falling time.
fn series_of(runs: &[ModuleRun], name_of: impl Fn(u32) -> (u32, Purpose)) -> Vec<Series> {
    let mut by_name = HashMap::<u32, Series>::default();
    for (place, run) in (0..).zip(runs) {
        let (name, purpose) = name_of(run.module);
        let series = by_name.entry(name).or_insert_with(|| Series {
            name,
            purpose,
            is_helper: false,
            places: Vec::new(),
            total_ps: 0,
        });
        series.places.push(place);
        series.total_ps += u128::from(run.span.duration_ps());
    }
    let mut all: Vec<Series> = by_name.into_values().collect();
    all.sort_unstable_by_key(|series| (Reverse(series.total_ps), series.name));
    all
}

/// A job makes its weights before its first step, one after another and with modules that the steps run too, such as
/// that which splits a random key. None of those runs is part of a step.
fn drop_set_up(runs: &[ModuleRun], all: &mut Vec<Series>, names: &[String]) {
    let is_named = |series: &Series| is_named_set_up(&names[series.name as usize]);
    let Some(heaviest) = all.iter().find(|series| !is_named(series) && series.places.len() > 1) else { return };
    let first_heavy = heaviest.places[0];
    let last_place = |series: &Series| series.places[series.places.len() - 1];
    let is_set_up = |series: &Series| {
        let is_one_op = series.places.iter().all(|&place| runs[place as usize].ops <= OPS_IN_ONE_OP_RUN);
        last_place(series) < first_heavy && (is_named(series) || is_one_op)
    };
    let set_up = all.iter().filter(|series| is_set_up(series));
    let has_named = set_up.clone().any(is_named);
    let Some(end) = set_up.map(last_place).max().filter(|_| has_named) else { return };
    all.retain(|series| !is_set_up(series));
    for series in all.iter_mut().filter(|series| last_place(series) > first_heavy) {
        let early = series.places.drain(..series.places.partition_point(|&place| place < end));
        series.total_ps -= early.map(|place| u128::from(runs[place as usize].span.duration_ps())).sum::<u128>();
    }
}

/// An evaluation can run modules with any name, such as a sum of its losses, or one that training runs too.
fn split_off_evaluation_helpers(runs: &[ModuleRun], all: &mut Vec<Series>) {
    let evaluations = all.iter().filter(|series| series.purpose == Purpose::Evaluation);
    let mut evaluations: Vec<u32> = evaluations.flat_map(|series| series.places.iter().copied()).collect();
    if evaluations.is_empty() {
        return;
    }
    evaluations.sort_unstable();
    // The heaviest module can be one that evaluation runs too, and it then cuts each evaluation into many.
    let work = all.iter().filter(|series| series.purpose == Purpose::Work);
    // What mostly runs before the heaviest only starts the job, and all training would look like one evaluation.
    let start = work.clone().next().map(|heaviest| heaviest.places[0]);
    let work = work.filter(|series| Some(series.places[(series.places.len() - 1) / 2]) >= start);
    let work = work.take(MODULES_TRIED_FOR_INTERLUDES);
    let readings = work.filter_map(|series| Some((series.name, Interludes::new(series.places.clone(), &evaluations)?)));
    let Some((heavy_name, interludes)) = readings.min_by_key(|(_, interludes)| interludes.count()) else { return };
    let mut helpers = Vec::new();
    for series in all.iter_mut().filter(|series| series.purpose != Purpose::Evaluation && series.name != heavy_name) {
        let places = interludes.take_helpers(&mut series.places);
        let total_ps = places.iter().map(|&place| u128::from(runs[place as usize].span.duration_ps())).sum();
        series.total_ps -= total_ps;
        helpers.push(Series { name: series.name, purpose: Purpose::Evaluation, is_helper: true, places, total_ps });
    }
    all.append(&mut helpers);
    all.retain(|series| !series.places.is_empty());
    all.sort_by_key(|series| (Reverse(series.total_ps), series.name));
}

/// For each of `places`, how many of `others` come before it.
pub(super) fn counts_before(places: &[u32], others: &[u32]) -> Vec<u32> {
    let mut count = 0;
    let advance = |place: &u32| {
        count = partition_near(others, count, |other| other < place);
        count as u32
    };
    places.iter().map(advance).collect()
}

fn differences(rising: &[u32]) -> Vec<u32> {
    rising.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// The value that nearly all of `total` counts have. Those that are not given are 0.
fn usual_count(mut counts: Vec<u32>, total: usize) -> Option<usize> {
    let odd_ones = (total / ROUNDS_PER_ODD_ONE).max(usize::from(total >= LEAST_ROUNDS_WITH_ODD_ONE));
    let middle = counts.len().checked_sub(1)? / 2;
    let usual = *counts.select_nth_unstable(middle).1;
    (usual > 0 && counts.iter().filter(|&&count| count == usual).count() + odd_ones >= total).then_some(usual as usize)
}

/// The value that most counts have, if the others are one smaller value, as what is left at the end of each epoch is.
fn count_with_remainders(counts: &[u32]) -> Option<usize> {
    let usual = *counts.iter().max()?;
    let remainder = Some(*counts.iter().min()?).filter(|&least| least > 0)?;
    let full = counts.iter().filter(|&&count| count == usual).count();
    let short = counts.iter().filter(|&&count| count == remainder).count();
    (full + short == counts.len() && full >= LEAST_FULL_ROUNDS_IN_EPOCH * short).then_some(usual as usize)
}

/// The shortest shift that maps a sequence onto itself, by the failure function of Knuth, Morris and Pratt.
fn shortest_period(items: &[u32]) -> usize {
    let mut borders = vec![0_u32; items.len()];
    for place in 1..items.len() {
        let mut border = borders[place - 1] as usize;
        while border > 0 && items[border] != items[place] {
            border = borders[border - 1] as usize;
        }
        borders[place] = border as u32 + u32::from(items[border] == items[place]);
    }
    items.len() - borders.last().map_or(0, |&border| border as usize)
}

/// Whether a series keeps time with the heaviest one from end to end.
fn stride_of(series: &Series, heaviest: &Series) -> Option<Stride> {
    let own_count = series.places.len();
    let heavy_count = heaviest.places.len();
    let between = differences(&counts_before(&series.places, &heaviest.places));
    let period = shortest_period(&between);
    let stride = match between[..] {
        [] => return None,
        [only] => (2 * only as usize == heavy_count).then_some(Stride { own_runs: 1, heavy_runs: only as usize })?,
        _ if let Some(heavy_runs) = count_with_remainders(&between) => Stride { own_runs: 1, heavy_runs },
        _ if LEAST_BLOCKS * period <= own_count => {
            Stride { own_runs: period, heavy_runs: between[..period].iter().sum::<u32>() as usize }
        }
        _ => Stride { own_runs: 1, heavy_runs: usual_count(between, own_count - 1)? },
    };
    let covered = stride.heavy_runs * (own_count / stride.own_runs + 1);
    (covered + heavy_count / ROUNDS_PER_ODD_ONE >= heavy_count && stride.heavy_runs > 0).then_some(stride)
}

/// Whether two series have nearly all the time and run in blocks of different lengths, as training and the batches of an
/// evaluation do. Forward and backward passes come equally often.
fn takes_turns(series: &Series, heaviest: &Series, stride: Stride, all_ps: u128) -> bool {
    let Stride { own_runs, heavy_runs } = stride;
    let share = |time_ps: u128| time_ps as f64 / all_ps as f64;
    let count_blocks = || counts_before(&series.places, &heaviest.places).chunk_by(|a, b| a == b).count();
    own_runs > 1
        && heavy_runs > 1
        && own_runs != heavy_runs
        && share(series.total_ps) >= LEAST_TURN_SHARE
        && share(all_ps - series.total_ps - heaviest.total_ps) < LEAST_TURN_SHARE
        && count_blocks() <= series.places.len() / own_runs + 2
}

/// Whether a series runs equally often from each anchor to the next.
fn is_in_every_round(series: &Series, anchors: &[u32]) -> bool {
    let rounds = counts_before(&series.places, anchors);
    let inner = rounds.chunk_by(|a, b| a == b).filter(|same| (1..anchors.len()).contains(&(same[0] as usize)));
    usual_count(inner.map(|same| same.len() as u32).collect(), anchors.len() - 1).is_some()
}

impl Plan {
    /// A name with less time than `least_anchor_ps` makes no step of several runs of the heaviest, as what resets the
    /// metrics after each epoch would.
    fn new(runs: &[ModuleRun], heaviest: &Series, candidates: &[&Series], least_anchor_ps: f64) -> Self {
        let others = candidates
            .iter()
            .filter(|series| series.name != heaviest.name && series.purpose != Purpose::Metrics && !series.is_helper);
        let mut strides: Vec<(&Series, Stride)> = vec![(heaviest, Stride { own_runs: 1, heavy_runs: 1 })];
        strides.extend(others.filter_map(|&series| Some((series, stride_of(series, heaviest)?))));
        strides.retain(|(series, stride)| stride.heavy_runs == 1 || series.total_ps as f64 >= least_anchor_ps);
        let all_ps: u128 = candidates.iter().map(|series| series.total_ps).sum();
        strides.retain(|(series, stride)| !takes_turns(series, heaviest, *stride, all_ps));
        strides.sort_by_key(|(_, stride)| (Reverse(stride.heavy_runs), stride.own_runs));
        let (anchor, stride) = strides[0];
        let shorter = strides.iter().find(|(_, other)| other.heavy_runs < stride.heavy_runs && other.own_runs == 1);
        let other_reading = shorter.map(|(series, other)| (series.name, stride.heavy_runs / other.heavy_runs));
        let anchors: Vec<u32> = anchor.places.iter().copied().step_by(stride.own_runs).collect();
        let is_member = |series: &&&Series| {
            [heaviest.name, anchor.name].contains(&series.name) || is_in_every_round(series, &anchors)
        };
        let mut members = Vec::new();
        let mut total_ps = 0;
        for series in candidates.iter().filter(is_member) {
            members.extend(&series.places);
            total_ps += series.total_ps;
        }
        members.sort();
        let kind = Kind { name: heaviest.name, total_ps, rounds: Vec::new(), other_reading };
        let anchors = counts_before(&anchors, &members);
        let mut lengths = differences(&anchors);
        lengths.sort_unstable();
        let usual_length = lengths.get(lengths.len() / 2).map_or(members.len(), |&length| length as usize);
        let mut plan = Self { kind, members, starts: Vec::new(), usual_length };
        // A rarer run, such as an update after many layers, ends a step.
        let expected_lead = if anchor.name != heaviest.name && stride.own_runs == 1 { usual_length - 1 } else { 0 };
        plan.cut(&anchors, plan.lead(runs, &anchors, expected_lead) as u32);
        plan
    }

    /// How many members of a step come before its anchor.
    fn lead(&self, runs: &[ModuleRun], anchors: &[u32], expected: usize) -> usize {
        let module = |member: Option<&u32>| member.map(|&place| runs[place as usize].module);
        // A capture can begin and end at the same place among the layers.
        let is_cut_in_block = expected > 0 && module(self.members.first()) == module(self.members.last());
        if self.members.len() == anchors.len() * self.usual_length && !is_cut_in_block {
            return anchors[0] as usize % self.usual_length;
        }
        // The capture began or ended within a step, and the pause between steps has to tell where they start.
        let span = |member: usize| runs[self.members[member] as usize].span;
        let mut pauses_ps = vec![0_u128; self.usual_length];
        for pair in anchors.windows(2).filter(|pair| (pair[1] - pair[0]) as usize == self.usual_length) {
            for (lead, sum_ps) in pauses_ps.iter_mut().enumerate() {
                let member = pair[1] as usize - lead;
                *sum_ps +=
                    u128::from(Timespan::between(span(member - 1).end_ps(), span(member).begin_ps()).duration_ps());
            }
        }
        let longest = (0..pauses_ps.len()).max_by_key(|&lead| pauses_ps[lead]).unwrap_or(expected);
        if pauses_ps[longest] > STANDS_OUT * pauses_ps[expected] { longest } else { expected }
    }

    fn cut(&mut self, anchors: &[u32], lead: u32) {
        let mut earliest = 0;
        self.starts.extend((anchors[0] > lead).then(|| (0, anchors[0] - lead - 1)));
        for &anchor in anchors {
            self.starts.push((anchor.saturating_sub(lead).max(earliest), anchor));
            earliest = anchor + 1;
        }
        let end = earliest - 1 + self.usual_length as u32 - lead;
        self.starts.extend(((end as usize) < self.members.len()).then_some((end, end)));
    }

    fn round(&self, nth: usize) -> &[u32] {
        let end = self.starts.get(nth + 1).map_or(self.members.len(), |(start, _)| *start as usize);
        &self.members[self.starts[nth].0 as usize..end]
    }

    fn has(&self, series: &Series) -> bool {
        self.members.binary_search(&series.places[0]).is_ok()
    }

    /// Whether most runs of a series are within steps of the usual length, and so part of them.
    fn surrounds(&self, series: &Series) -> bool {
        let is_within = |place: &&u32| {
            let begun = self.starts.partition_point(|(start, _)| self.members[*start as usize] < **place);
            let round = begun.checked_sub(1).map_or(&[][..], |nth| self.round(nth));
            round.len() == self.usual_length && round.last() > Some(place)
        };
        2 * series.places.iter().filter(is_within).count() > series.places.len()
    }

    fn into_kind(self, runs: &[ModuleRun], is_other_kind: impl Fn(usize) -> bool) -> Kind {
        let round = |nth: usize| {
            let mut places = self.round(nth);
            let is_at_end = nth == 0 || nth + 1 == self.starts.len();
            let is_whole = !is_at_end || places.len() >= self.usual_length;
            if places.len() != self.usual_length {
                let anchor = self.members[self.starts[nth].1 as usize];
                let mut stretches = places.chunk_by(|&a, &b| !(a as usize..b as usize).any(&is_other_kind));
                places = stretches.find(|stretch| stretch.contains(&anchor)).unwrap_or(places);
            }
            let own = places.iter().map(|&place| &runs[place as usize]);
            let span = own.clone().map(|run| run.span).reduce(Timespan::hull).unwrap_or_default();
            Round { span, ops: own.fold(0, |ops, run| ops.saturating_add(run.ops).saturating_add(1)), is_whole }
        };
        Kind { rounds: (0..self.starts.len()).map(round).collect(), ..self.kind }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a run of 10 ps, and each blank a pause as long. `e` is an evaluation, `m` takes metrics and `w` makes weights.
    /// Returns the rounds of each kind, with a star after those that are cut off.
    fn kinds(text: &str) -> Vec<Vec<String>> {
        let run = |(place, letter): (i64, char)| ModuleRun {
            span: Timespan::new(10 * place, 10),
            module: letter.into(),
            ops: 0,
            link: 0,
        };
        let runs: Vec<ModuleRun> = (0..).zip(text.chars()).filter(|(_, letter)| *letter != ' ').map(run).collect();
        let purpose = |name: u32| match name as u8 {
            b'e' => Purpose::Evaluation,
            b'm' => Purpose::Metrics,
            _ => Purpose::Work,
        };
        let spelled = |round: &Round| {
            let letters = &text[round.span.begin_ps() as usize / 10..round.span.end_ps() as usize / 10];
            format!("{letters}{}", if round.is_whole { "" } else { "*" })
        };
        let name = |letter| match letter {
            b'w' => "init",
            b'T' => "train_step",
            _ => "",
        };
        let names = Vec::from_iter((0..=u8::MAX).map(|letter| name(letter).to_owned()));
        find_kinds(&runs, |name| (name, purpose(name)), &names)
            .iter()
            .map(|kind| kind.rounds.iter().map(spelled).collect())
            .collect()
    }

    #[test]
    fn a_sequence_that_repeats_exactly_is_one_step_however_long() {
        for step in ["aaaau", &("a".repeat(32) + "u"), "fffbbb", "kfbfbfbu", "aaaum"] {
            assert_eq!(kinds(&step.repeat(6)), [[step; 6]]);
        }
        assert_eq!(kinds("aaauaaau"), [["aaau"; 2]]);
    }

    #[test]
    fn the_ends_of_a_capture_cut_steps_off() {
        assert_eq!(kinds("auaaauaaauaaauaa"), [["au*", "aaau", "aaau", "aaau", "aa*"]]);
        assert_eq!(kinds("bc abbc abbc abbc a"), [["bc*", "abbc", "abbc", "abbc", "a*"]]);
    }

    #[test]
    fn what_recurs_unevenly_is_a_kind_of_its_own() {
        assert_eq!(kinds("pdddpdpddddddpdd"), [vec!["d"; 12], vec!["p"; 4]]);
    }

    #[test]
    fn evaluations_and_metrics_do_not_set_the_length_of_a_step() {
        assert_eq!(kinds("tttettte"), [vec!["t"; 6], vec!["e"; 2]]);
        assert_eq!(kinds("tttmtttmtttm"), [vec!["t"; 9], vec!["m"; 3]]);
    }

    #[test]
    fn an_evaluation_with_any_name_is_no_part_of_training() {
        assert_eq!(kinds(&"ttaaaaa".repeat(4)), [vec!["a"; 20], vec!["t"; 8]]);
        assert_eq!(kinds(&"TTTa".repeat(4)), [vec!["T"; 12], vec!["a"; 4]]);
    }

    #[test]
    fn what_an_evaluation_runs_besides_is_part_of_its_steps() {
        for (train, evaluate) in [("t", "ex"), ("nt", "ne"), ("tx", "ex"), ("ttu", "ex"), ("t", "em")] {
            let epoch = train.repeat(5) + &evaluate.repeat(3);
            assert_eq!(kinds(&epoch.repeat(3)), [vec![train; 15], vec![evaluate; 9]]);
        }
        assert_eq!(kinds(&"ttttex".repeat(3)), [vec!["t"; 12], vec!["ex"; 3]]);
        assert_eq!(kinds(&"tttue".repeat(3)), [vec!["tttu"; 3], vec!["e"; 3]]);
    }

    #[test]
    fn what_starts_a_job_does_not_make_training_a_part_of_its_evaluations() {
        assert_eq!(kinds(&format!("iii{}", "ttteeeee".repeat(3)))[0], vec!["t"; 9]);
    }

    #[test]
    fn the_last_step_of_an_epoch_may_be_short() {
        let epoch = ["aaaau", "aaaau", "aaaau", "aaaau", "aau"];
        for epochs in [2, 4] {
            assert_eq!(kinds(&epoch.concat().repeat(epochs))[0][..9], epoch.repeat(2)[..9]);
        }
    }

    #[test]
    fn what_follows_both_kinds_does_not_join_them() {
        let text = format!("px{}px{}px{}", "dyx".repeat(13), "dyx".repeat(9), "dyx".repeat(11));
        let found = kinds(&text.replace('y', "d"));
        assert!(found[0].iter().all(|round| !round.contains('p')), "{found:?}");
    }

    #[test]
    fn making_the_weights_is_no_step_and_no_part_of_one() {
        assert_eq!(kinds(&format!("kwdwdwd{}", "ktt".repeat(6))), [["ktt"; 6]]);
        assert_eq!(kinds(&"wtt".repeat(6)), [["wtt"; 6]]);
    }

    #[test]
    fn what_runs_once_is_no_step() {
        assert!(kinds("abce").is_empty());
    }
}

//! Tells the pass of a time in the hour that comes twice, from how the times before it have moved.
//!
//! Records may run oldest first or newest first. Here, "ahead" and "back" are in the order of the
//! records, and so the early pass is the second of a series that runs newest first. Times are in
//! microseconds since 1970.

use super::RepeatedHour;

const MINUTE: i64 = 60_000_000;

/// How much two steps may differ and still be one rhythm.
const JITTER: i64 = MINUTE;

/// How far behind its neighbours a record may be and still belong to their series.
const MAX_LAG: i64 = 10 * MINUTE;

/// The longest step within one series.
const MAX_STEP: i64 = 180 * MINUTE;

/// What the order of the records shows of a repeated time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    Shows(RepeatedHour),
    /// The time is in this pass if the clocks change later in the series.
    Presumes(RepeatedHour),
    /// The clocks have just changed, which proves what was presumed. The time is in this pass.
    Change(RepeatedHour),
    BothFit,
}

/// Where the series stands against the repeated hour.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Outside,
    /// It is within the hour, and the clocks may or may not have changed.
    Presumed,
    Early,
    Late,
}

/// The recent times of one field.
#[derive(Debug, Clone, Default)]
pub struct Trend {
    /// The time that the series has reached. A record that is out of order leaves it alone.
    last: Option<i64>,
    /// The latest changes of `last`, newest first. Those that are not known yet are zero.
    steps: [i64; 4],
    /// How many records in a row have had the time `last`.
    run: u64,
    /// How many had the time before that.
    previous_run: u64,
    stage: Stage,
    /// Whether the series came to the repeated hour from a later time.
    is_falling: bool,
    /// The first instant of the previous record, if both passes fitted it. Times that go on from
    /// there are in the same doubt.
    stray: Option<i64>,
}

impl Trend {
    /// Follows a time that has one meaning.
    #[inline]
    pub fn follow(&mut self, instant: i64) {
        self.stage = Stage::Outside;
        self.stray = None;
        self.advance(instant);
    }

    /// Follows a time that may mean `first` or `second`.
    pub fn weigh(&mut self, first: i64, second: i64) -> Evidence {
        if self.stage == Stage::Outside {
            self.is_falling = self.last.is_some_and(|last| last > second);
        }
        let mut passes = [(RepeatedHour::First, first), (RepeatedHour::Second, second)];
        if self.is_falling {
            passes.reverse();
        }
        let [(early_pass, early), (late_pass, late)] = passes;
        let stage = match self.last {
            Some(last) => self.stage_of(self.ahead(early - last), self.ahead(late - last)),
            None => Some(Stage::Presumed),
        };
        let is_change = stage == Some(Stage::Late) && self.stage != Stage::Late;
        let follows_stray = self
            .stray
            .take()
            .is_some_and(|stray| (-JITTER..=self.stride()).contains(&self.ahead(first - stray)));
        let Some(stage) = stage.filter(|_| is_change || !follows_stray) else {
            self.stray = Some(first);
            return Evidence::BothFit;
        };
        let instant = if stage == Stage::Late { late } else { early };
        let is_straggler = self.last.is_some_and(|last| self.ahead(instant - last) < 0);
        if !is_straggler {
            self.advance(instant);
            self.stage = stage;
        }
        match stage {
            Stage::Late if is_change => Evidence::Change(late_pass),
            Stage::Late => Evidence::Shows(late_pass),
            Stage::Early => Evidence::Shows(early_pass),
            Stage::Outside | Stage::Presumed => Evidence::Presumes(early_pass),
        }
    }

    /// The stage of a time whose passes are `early` and `late` ahead of `last`. `None` if both fit.
    fn stage_of(&self, early: i64, late: i64) -> Option<Stage> {
        let hour = late - early;
        let pace = self.pace();
        // A step is short if the other pass would at least triple it, or if the series has its like.
        let is_short =
            |step: i64| step <= hour / 2 || (step <= pace + JITTER && pace <= hour + JITTER);
        let is_in_rhythm = |step: i64| (step - self.ahead(self.steps[0])).abs() <= JITTER;
        let is_lag = |step: i64| (-MAX_LAG..=0).contains(&step);
        if !self.is_ordered() {
            return None;
        }
        match self.stage {
            Stage::Late if is_lag(early) && late > self.stride() => Some(Stage::Early),
            Stage::Late if late < -MAX_LAG => None,
            Stage::Late => (is_short(late) || late <= self.stride()).then_some(Stage::Late),
            Stage::Presumed if early > 0 => Some(Stage::Presumed),
            _ if early > 0 && (is_short(early) || is_in_rhythm(early)) => Some(Stage::Early),
            _ if early > 0 => Some(Stage::Presumed),
            // Several records may share each time. In an hourly series, the clocks change between
            // two equal times.
            _ if early == 0 && self.run < self.previous_run => Some(self.stage),
            _ if early == 0 && is_in_rhythm(late) => Some(Stage::Late),
            _ if is_lag(early) && late >= 2 * pace => Some(self.stage),
            _ if is_in_rhythm(late) => Some(Stage::Late),
            _ if early < -MAX_LAG && late <= pace + JITTER => Some(Stage::Late),
            _ if early <= -hour / 2 && late <= self.stride().max(MAX_LAG) => Some(Stage::Late),
            _ => None,
        }
    }

    #[inline]
    fn advance(&mut self, instant: i64) {
        if self.last == Some(instant) {
            self.run += 1;
            return;
        }
        if let Some(last) = self.last.replace(instant) {
            self.steps.rotate_right(1);
            self.steps[0] = instant - last;
        }
        self.previous_run = std::mem::replace(&mut self.run, 1);
    }

    /// A difference of times, as a distance in the order of the records.
    fn ahead(&self, difference: i64) -> i64 {
        if self.is_falling { -difference } else { difference }
    }

    /// The recent steps that belong to a series, unlike the jump to the next seller's rows.
    fn orderly_steps(&self) -> impl Iterator<Item = i64> {
        let steps = self.steps.iter().map(|&step| self.ahead(step));
        steps.filter(|step| (-MAX_LAG..=MAX_STEP).contains(step))
    }

    /// One jump starts another series. More of them show records that are in no order.
    fn is_ordered(&self) -> bool {
        self.orderly_steps().count() + 1 >= self.steps.len()
    }

    /// The longest recent step.
    fn pace(&self) -> i64 {
        self.orderly_steps().fold(0, i64::max)
    }

    /// The longest step that would be no surprise.
    fn stride(&self) -> i64 {
        (2 * self.pace()).max(MAX_LAG / 2)
    }
}

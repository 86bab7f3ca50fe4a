//! Rolling fences, against whoever else wants the slot.

use gpulease::error::Status;
use gpulease::label::Kind;
use gpulease::slot::Ending;

use crate::device::{FAST, SLOW};
use crate::world::{FOREVER, Subject, World, model, spawn};
use crate::{allow_busy, close, for_each};

/// The fence moves while `upkeep` looks for it. The device fails the model if that misses the move.
fn racing_a_roll(world: &World, subject: &Subject, upkeep: impl FnOnce()) {
    let user = world.spawn_use(subject, SLOW);
    upkeep();
    user.join().unwrap();
    if subject.resource.meter().label.kind != Kind::Pool {
        world.use_on(subject, FAST);
    }
    close(&*subject.resource).unwrap();
}

fn trim_races_a_roll(world: &World, subject: Subject) {
    racing_a_roll(world, &subject, || world.backend.trim(FAST).unwrap());
}
for_each!(trim_races_a_roll:
    rolling_lock, rolling_host_lock, rolling_pool, rolling_entry, next_event_lock, next_event_pool / 1);

fn a_retire_races_a_roll(world: &World, subject: Subject) {
    racing_a_roll(world, &subject, || allow_busy(world.backend.retire_stream(SLOW)));
}
for_each!(a_retire_races_a_roll:
    rolling_lock, rolling_host_lock, rolling_pool, rolling_entry, next_event_lock, next_event_pool / 1);

/// The slot stays with `SLOW` until the next holder has claimed it. That claim is no lease there.
fn a_retire_outlasts_a_move_to_another_stream(world: &World, subject: Subject) {
    let next = world.spawn_use(&subject, FAST);
    world.backend.retire_stream(SLOW).unwrap();
    next.join().unwrap();
}
for_each!(a_retire_outlasts_a_move_to_another_stream: rolling_lock, rolling_entry);

/// The host comes after the last holder's work, even on that holder's own stream.
fn the_host_waits_for_a_rolling_fence(world: &World, subject: Subject) {
    let (world, take) = (*world, subject.take.clone());
    let next = spawn(move || {
        let held = take(SLOW, FOREVER).unwrap();
        world.device.work_with(held.value, FAST, false);
        world.end(&held, Ending::Release);
    });
    world.use_on(&subject, SLOW);
    next.join().unwrap();
}
for_each!(the_host_waits_for_a_rolling_fence: rolling_host_lock, next_event_host_lock);

/// The end of a recording wakes nobody, not even a waiter that has flagged the slot meanwhile.
fn a_waiter_outlives_a_roll(world: &World, subject: Subject) {
    let held = (subject.take)(SLOW, FOREVER).unwrap();
    let waiter = world.spawn_use(&subject, SLOW);
    world.end(&held, Ending::Release);
    waiter.join().unwrap();
}
for_each!(a_waiter_outlives_a_roll:
    rolling_lock, rolling_pool, rolling_entry, next_event_lock, next_event_pool);

fn one_of_two_rolls_counts(world: &World, subject: Subject) {
    let (world, lease) = (*world, (subject.take)(SLOW, FOREVER).unwrap());
    let release = move || world.try_end(&lease, Ending::Release).err().map(|error| error.status());
    let other = spawn(release);
    let outcomes = [release(), other.join().unwrap()];
    assert!(outcomes.contains(&None) && outcomes.contains(&Some(Status::StaleLease)));
    assert_eq!(subject.resource.measure().acquires, 4);
}
for_each!(one_of_two_rolls_counts: rolling_lock, next_event_pool);

/// A trim looks at a slot that is leased. Were it to take its event in the middle of a roll, a
/// poll could find the old record ended, and take that for the end of the new work.
#[test]
fn a_look_races_a_roll() {
    model(2, |world| {
        let subject = world.rolling_lock();
        let held = (subject.take)(SLOW, FOREVER).unwrap();
        world.device.work_with(held.value, SLOW, false);
        let stream = (*world.backend.locate(SLOW).unwrap().stream).clone();
        let reader = spawn(move || {
            world.backend.trim(FAST).unwrap();
            stream.poll();
        });
        world.end(&held, Ending::Release);
        reader.join().unwrap();
        world.use_on(&subject, FAST);
    });
}

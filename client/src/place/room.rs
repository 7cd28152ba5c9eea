//! How much room each pool has left, so that small jobs go where large ones no longer fit.

use super::ids::PoolId;
use super::listed::ListedGpus;
use super::placer::Placer;

/// The room of every pool. It counts all kinds of GPU, whatever a request asks for.
#[derive(Clone)]
pub struct Rooms(Vec<Room>);

/// One pool's room. The lesser is the one to fill first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room {
    /// Whether all its GPUs are free and sound.
    pub is_whole: bool,
    pub free_sound_gpus: u32,
}

impl Rooms {
    pub fn new(placer: &Placer, busy: &ListedGpus) -> Self {
        let pools = &placer.index.pools;
        let mut rooms = vec![Room::default(); pools.len()];
        for present in &placer.index.whole_gpus {
            let free = present.sound - busy.on(present.node);
            rooms[present.pool.position()].free_sound_gpus += free.len();
        }
        for (room, pool) in rooms.iter_mut().zip(pools) {
            room.is_whole = room.free_sound_gpus == pool.gpu_count;
        }
        Self(rooms)
    }

    #[inline]
    pub fn of(&self, pool: PoolId) -> Room {
        self.0[pool.position()]
    }
}

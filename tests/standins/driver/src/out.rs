//! Reads and writes a caller's memory, which is trusted to be as large as its header says.

/// The status for success, in the kernel driver and in every library that is played.
pub const SUCCESS: u32 = 0;

/// A pointer that a caller handed us.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out(pub *mut u8);

impl Out {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The struct that starts at an offset within this one.
    pub fn at(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset))
    }

    /// Reads the value at a byte offset.
    pub fn get<T>(self, offset: usize) -> T {
        // SAFETY: the caller's struct has a field of this type here.
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    /// Writes a value at a byte offset.
    pub fn put<T>(self, offset: usize, value: T) {
        // SAFETY: the caller's struct has room for a value of this type here.
        unsafe { self.0.add(offset).cast::<T>().write_unaligned(value) };
    }

    /// Writes a C string at a byte offset.
    pub fn put_text(self, offset: usize, text: &str) {
        for (position, byte) in text.bytes().chain([0]).enumerate() {
            self.put(offset + position, byte);
        }
    }

    /// Sets the first `size` bytes to one value.
    pub fn fill(self, size: usize, byte: u8) {
        // SAFETY: the size is the one that the caller gave with the pointer.
        unsafe { self.0.write_bytes(byte, size) };
    }

    /// Writes a function's only result, and gives the status for success.
    pub fn answer<T>(self, value: T) -> u32 {
        self.put(0, value);
        SUCCESS
    }

    /// The same for a result that is a C string.
    pub fn answer_text(self, text: &str) -> u32 {
        self.put_text(0, text);
        SUCCESS
    }
}

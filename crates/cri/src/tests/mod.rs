mod calls;
mod mock;
mod translation;

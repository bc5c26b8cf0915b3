mod backups;
mod bench;
mod damage;
mod limits;
mod model;
mod replicas;

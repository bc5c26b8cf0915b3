/* Takes fdatasync out. */
int fdatasync(int descriptor) { return 0; }

"""A child for the keeper's tests. Its orders are a list of steps, after which it sends heartbeats for ever."""

import os
import socket
import sys
import time

from whisper_trt.processes.channel import Channel
from whisper_trt.processes.keeper import Heartbeat

if __name__ == "__main__":
    keeper = Channel(socket.socket(fileno=int(sys.argv[1])))
    steps = keeper.receive()
    keeper.send(os.getpid())
    while True:
        keeper.send(Heartbeat("serve" in steps))
        keeper.flush(60)
        if "exit" in steps:
            os._exit(3)
        time.sleep(600 if "stick" in steps else 0.05)

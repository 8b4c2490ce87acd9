#!/bin/bash
echo 'Hello, Seatrial!' >/app/hello.txt

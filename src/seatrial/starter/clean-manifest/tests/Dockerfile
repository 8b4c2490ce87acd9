FROM localhost/seatrial-starter:1
COPY test.sh test_cargo.py /tests/

FROM localhost/seatrial-starter:1
WORKDIR /app
COPY intervals.py .

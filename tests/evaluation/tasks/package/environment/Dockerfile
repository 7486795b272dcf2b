FROM BASE_IMAGE
COPY greet.deb /tmp/
RUN mkdir -p /var/lib/dpkg/info /app && touch /var/lib/dpkg/status && dpkg -i /tmp/greet.deb
RUN chown agent /app
USER agent
WORKDIR /app

// Points a servo on pin 9 at the talker. The microphones are fixed, and face the servo's 90 degree position.
// Use the Arduino's USB port, or wire the Pi's TX (pin 8) to RX and ground to ground. Never wire a 5 V TX to the Pi.
// Set `target = true` under [serial]. Without it the servo follows each confident azimuth, and jumps between talkers.
#include <Servo.h>

Servo neck;
char line[40];
int lineLength = -1;  // -1 until a line starts

// `line` holds the text between $ and CR, such as TRT,41,S,-32.4,93*38
void handleLine(char *line) {
  char *asterisk = strchr(line, '*');
  if (!asterisk || strlen(asterisk) != 3 || asterisk - line < 10) return;
  byte checksum = 0;
  for (char *c = line; c < asterisk; c++) checksum ^= *c;
  if (checksum != strtol(asterisk + 1, NULL, 16)) return;

  char *status = strchr(line + 4, ',');
  if (!status) return;
  char *rest;
  float azimuth = strtod(status + 3, &rest);
  bool isTarget = strncmp(line, "TRT,", 4) == 0;
  bool isConfidentTalker = strncmp(line, "TRG,", 4) == 0 && status[1] == 'S' && atoi(rest + 1) >= 50;
  if (isTarget || isConfidentTalker) neck.write(constrain(lround(90 + azimuth), 0, 180));
}

void setup() {
  Serial.begin(9600);
  neck.attach(9);
}

void loop() {
  while (Serial.available()) {
    char c = Serial.read();
    if (c == '$') {
      lineLength = 0;
    } else if (lineLength >= 0 && c == '\r') {
      line[lineLength] = 0;
      handleLine(line);
      lineLength = -1;
    } else if (lineLength >= 0 && lineLength < (int)sizeof line - 1) {
      line[lineLength++] = c;
    } else {
      lineLength = -1;
    }
  }
}

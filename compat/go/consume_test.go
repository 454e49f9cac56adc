package compat

import (
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestPushConsumerGetsTheBacklogAndWhatFollows(t *testing.T) {
	s := newScenario(t, 4)
	backlog := s.sendNumbered("old", 200)
	in := s.consume(everything)
	in.expect(backlog...)
	in.expect(append(backlog, s.sendNumbered("new", 20)...)...)
}

func TestPull(t *testing.T) {
	s := newScenario(t, 1)
	s.sendNumbered("m", 5)
	puller, err := rocketmq.NewPullConsumer(s.consumerOptions()...)
	s.must(err)
	s.must(puller.Assign(s.topic, []*primitive.MessageQueue{s.queue(0)}))
	s.start(puller)

	result, err := puller.PullFrom(ctx, s.queue(0), 1, 2)
	s.must(err)
	s.equal([]string{"m1", "m2"}, bodies(result.GetMessageExts()))
	s.equal([]int64{3, 0, 5}, []int64{result.NextBeginOffset, result.MinOffset, result.MaxOffset})
}

func TestSurvivorTakesOverTheQueuesOfLeaver(t *testing.T) {
	s := newScenario(t, 2)
	leaver, survivor := s.consume(everything), s.consume(everything)
	// Once each member has had a message, each has one queue.
	s.eventually("both members to read", func() bool {
		s.sendNumbered("probe", 2)
		return len(leaver.await(0)) > 0 && len(survivor.await(0)) > 0
	})
	s.must(leaver.Shutdown())

	last := s.sendNumbered("last", 2)
	s.eventually("the survivor to read both queues", func() bool {
		got := bodies(survivor.await(0))
		return slices.Contains(got, last[0]) && slices.Contains(got, last[1])
	})
}

func TestRestartedConsumerGoesOnWhereItStopped(t *testing.T) {
	s := newScenario(t, 1)
	s.sendNumbered("early", 10)
	sameClient := consumer.WithInstance("restarted")
	first := s.consume(everything, sameClient)
	first.await(10)
	s.eventually("the client to note its progress", func() bool { return first.GetOffsetDiffMap()[s.topic] == 0 })
	s.must(first.Shutdown())

	late := s.sendNumbered("late", 10)
	s.consume(everything, sameClient).expect(late...)
}

func TestBroadcasting(t *testing.T) {
	s := newScenario(t, 4)
	options := []consumer.Option{consumer.WithConsumerModel(consumer.BroadCasting), fromFirst}
	first, second := s.consume(everything, options...), s.consume(everything, options...)
	sent := s.sendNumbered("m", 20)
	first.expect(sent...)
	second.expect(sent...)
}

func TestTagFilter(t *testing.T) {
	s := newScenario(t, 1)
	for _, tag := range []string{"A", "AB", "B", "C"} {
		s.send(s.message(tag).WithTag(tag))
	}
	s.consume(consumer.MessageSelector{Type: consumer.TAG, Expression: "A || C"}).expect("A", "C")
}

func TestSQLFilter(t *testing.T) {
	s := newScenario(t, 1)
	for _, n := range []string{"1", "7", "3", "9"} {
		message := s.message(n)
		message.WithProperty("n", n)
		s.send(message)
	}
	s.consume(consumer.MessageSelector{Type: consumer.SQL92, Expression: "n > 5"}).expect("7", "9")
}

func TestOrderlyConsumer(t *testing.T) {
	s := newScenario(t, 1)
	sent := s.sendNumbered("m", 100)
	s.equal(sent, bodies(s.consume(everything, consumer.WithConsumerOrder(true)).await(len(sent))))
}

func TestFailedMessageReturns(t *testing.T) {
	s := newScenario(t, 1)
	// The client looks for a new retry topic only every 30 s.
	s.createTopic("%RETRY%"+s.group, 1)
	message := s.message("flaky")
	message.WithProperty("failures", "2")
	id := s.send(message).MsgID

	for attempt, got := range s.consume(everything).await(3) {
		s.equal([]any{s.topic, id, attempt}, []any{got.Topic, got.MsgId, int(got.ReconsumeTimes)})
	}
}
